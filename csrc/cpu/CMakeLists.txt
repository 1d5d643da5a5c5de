# The kernels are compiled once per instruction set; isa.cpp chooses among them at run time.
set(once isa.cpp prefix_tree.cpp scratch.cpp)
file(GLOB per_isa CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
list(REMOVE_ITEM per_isa ${once})

add_compile_options(-Wall -fno-strict-aliasing -fno-trapping-math -fno-math-errno
                    -ffp-contract=fast)
add_library(cpu_kernels STATIC ${once})

function(add_isa name)
  add_library(cpu_${name} OBJECT ${per_isa})
  target_compile_definitions(cpu_${name} PRIVATE RSVQA_ISA=${name})
  target_compile_options(cpu_${name} PRIVATE ${ARGN})
  target_sources(cpu_kernels PRIVATE $<TARGET_OBJECTS:cpu_${name}>)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx512 -mfma -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  add_isa(baseline)
  add_isa(avx2 -mavx2 -mfma)
  add_isa(avx512 ${avx512})
  add_isa(avx512_bf16 ${avx512} -mavx512bf16)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_isa(neon)
else()
  add_isa(baseline)
endif()
