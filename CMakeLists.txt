# The one description of the build; setup.py calls it. It makes rsvqa_ext._C, which holds the ops
# and the CPU kernels, and with RSVQA_CUDA a second library that _C loads at run time.
cmake_minimum_required(VERSION 3.25)
project(rsvqa_ext LANGUAGES CXX)

# find_package(Torch) would demand a CUDA toolkit beside a CUDA build of torch.
set(TORCH_DIR "" CACHE PATH "The folder of the torch package")
option(RSVQA_CUDA "Compile the CUDA kernels" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_SKIP_RPATH ON) # torch is imported first, so its libraries are loaded wherever they lie
include_directories(csrc)

if(RSVQA_CUDA)
  enable_language(CUDA)
  add_subdirectory(csrc/cuda)
endif()

add_subdirectory(csrc/cpu)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_library(TORCH_CPU torch_cpu PATHS ${TORCH_DIR}/lib NO_DEFAULT_PATH NO_CACHE REQUIRED)

file(GLOB ops CONFIGURE_DEPENDS csrc/ops/*.cpp)
pybind11_add_module(_C NO_EXTRAS csrc/module.cpp ${ops})
target_include_directories(_C SYSTEM PRIVATE ${TORCH_DIR}/include)
target_precompile_headers(_C PRIVATE csrc/ops/call.h)
target_compile_options(_C PRIVATE -Wall -O2)
target_compile_definitions(_C PRIVATE
  TORCH_TARGET_VERSION=0x020B000000000000 # LibTorch's stable ABI: loads on torch 2.11 and later
  RSVQA_BUILT_WITH_CUDA=$<BOOL:${RSVQA_CUDA}>
  RSVQA_COMPILER="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
target_link_libraries(_C PRIVATE cpu_kernels ${TORCH_CPU} ${CMAKE_DL_LIBS})
