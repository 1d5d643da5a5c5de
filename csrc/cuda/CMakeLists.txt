# The architectures come from TORCH_CUDA_ARCH_LIST, never from a GPU: the machine that builds is
# often not the one that runs.
string(REGEX MATCHALL "[^ ;,]+" requested "$ENV{TORCH_CUDA_ARCH_LIST}")
if(NOT requested)
  set(requested 7.5 8.0 9.0+PTX)
endif()

set(architectures "")
set(names "")
foreach(entry IN LISTS requested)
  if(NOT entry MATCHES "^([0-9]+)\\.([0-9][af]?)(\\+PTX)?$")
    message(FATAL_ERROR "TORCH_CUDA_ARCH_LIST has '${entry}': give compute capabilities as "
                        "numbers, such as \"8.6 9.0+PTX\"")
  endif()
  set(number ${CMAKE_MATCH_1}${CMAKE_MATCH_2})
  list(APPEND architectures ${number}-real)
  list(APPEND names sm_${number})
  if(CMAKE_MATCH_3)
    list(APPEND architectures ${number}-virtual)
    list(APPEND names compute_${number})
  endif()
endforeach()
list(REMOVE_DUPLICATES architectures)
list(REMOVE_DUPLICATES names)
list(JOIN names " " names)

file(GLOB kernels CONFIGURE_DEPENDS *.cu)
add_library(cuda_kernels SHARED backend.cpp ${kernels})
set_source_files_properties(backend.cpp PROPERTIES
  COMPILE_DEFINITIONS "RSVQA_ARCHITECTURES=\"${names}\"")
# The runtime is linked in and not exported, so that it cannot clash with the one that torch loads.
set_target_properties(cuda_kernels PROPERTIES
  CUDA_ARCHITECTURES "${architectures}"
  CUDA_RUNTIME_LIBRARY Static
  CUDA_STANDARD 17
  CUDA_VISIBILITY_PRESET hidden
  CXX_VISIBILITY_PRESET hidden)
target_link_options(cuda_kernels PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
