# The host library, `tritlab`. The Python extension is built on it, and so is a model that is exported for the host.
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# A fused multiply-add would change the last bit of x * a + c. These come after a project's own flags, and so undo its
# -ffast-math. Nothing here reads the floating-point flags or errno.
add_compile_options(-fno-fast-math -ffp-contract=off -fno-trapping-math -fno-math-errno)
add_compile_definitions(TL_HOSTED)
include_directories(core host)

file(GLOB core CONFIGURE_DEPENDS core/*.c)
file(GLOB scalar_kernels CONFIGURE_DEPENDS kernels/scalar/*.c)
file(GLOB vector_kernels CONFIGURE_DEPENDS kernels/vector/*.c)
file(GLOB host CONFIGURE_DEPENDS host/*.c)

set(plain_loops ${scalar_kernels})
list(FILTER plain_loops EXCLUDE REGEX "/(attention|backend|dot|finish|matmul|pointwise|pool|table)[.]c$")
set_source_files_properties(kernels/scalar/pointwise.c PROPERTIES COMPILE_OPTIONS -funroll-loops)

add_library(tritlab_core OBJECT ${core} ${scalar_kernels})
set_target_properties(tritlab_core PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_compile_options(tritlab_core PRIVATE -Wpedantic)

find_package(Threads REQUIRED)
add_library(tritlab STATIC ${host} $<TARGET_OBJECTS:tritlab_core>)
target_link_libraries(tritlab PUBLIC Threads::Threads m)

# A vector backend is the vector sources and the plain loops, compiled with one instruction set's isa.h and flags.
# Only these objects get such flags, so the library loads on any processor. A source beside that isa.h takes the place
# of the vector one with its name. A backend is left out if the compiler is too old for its flags, or if
# TRITLAB_BACKENDS lists others.
include(CheckCCompilerFlag)
function(add_backend isa)
  if(TRITLAB_BACKENDS AND NOT isa IN_LIST TRITLAB_BACKENDS)
    return()
  endif()
  if(ARGN)
    string(JOIN " " flags ${ARGN})
    string(MAKE_C_IDENTIFIER "TRITLAB_TAKES${flags}" taken)
    check_c_compiler_flag("${flags}" ${taken})
    if(NOT ${taken})
      message(STATUS "tritlab: leaving out the ${isa} backend, as the compiler does not take ${flags}")
      return()
    endif()
  endif()

  file(GLOB own_kernels CONFIGURE_DEPENDS kernels/${isa}/*.c)
  list(TRANSFORM own_kernels REPLACE "/${isa}/([a-z_]+[.]c)$" "/vector/\\1" OUTPUT_VARIABLE replaced)
  list(REMOVE_ITEM vector_kernels ${replaced} "")
  add_library(tritlab_${isa} OBJECT ${own_kernels} ${vector_kernels} ${plain_loops})
  target_include_directories(tritlab_${isa} PRIVATE kernels/${isa} kernels/vector kernels/scalar)
  target_compile_definitions(tritlab_${isa} PRIVATE TL_VECTOR_BACKEND)
  target_compile_options(tritlab_${isa} PRIVATE ${ARGN})
  target_sources(tritlab PRIVATE $<TARGET_OBJECTS:tritlab_${isa}>)
  string(TOUPPER ${isa} name)
  target_compile_definitions(tritlab PRIVATE TL_WITH_${name})
endfunction()

# The compiler knows its target in cross builds too.
include(CheckSymbolExists)
check_symbol_exists(__x86_64__ "" TRITLAB_X86)
check_symbol_exists(__AARCH64EL__ "" TRITLAB_ARM)
if(TRITLAB_X86)
  set(avx2 -mavx2 -mfma)
  set(avx512 -mavx512f -mavx512bw -mprefer-vector-width=512)
  add_backend(avx2 ${avx2})
  if(TRITLAB_SIMDE)
    target_compile_definitions(tritlab PRIVATE TL_SIMDE)
    add_backend(avxvnni ${avx2} -DTL_SIMDE -Wno-psabi)
    add_backend(avx512 -DTL_SIMDE -Wno-psabi)
    add_backend(avx512vnni -DTL_SIMDE -Wno-psabi)
    add_backend(avx512vpopcnt -DTL_SIMDE -Wno-psabi)
  else()
    add_backend(avxvnni ${avx2} -mavxvnni)
    add_backend(avx512 ${avx512})
    add_backend(avx512vnni ${avx512} -mavx512vnni)
    add_backend(avx512vpopcnt ${avx512} -mavx512vnni -mavx512vpopcntdq)
  endif()
elseif(TRITLAB_ARM)
  add_backend(neon)
  add_backend(neondot -march=armv8.2-a+dotprod)
endif()
