cmake_minimum_required(VERSION 3.26...4.1)
project(tritlab LANGUAGES C)

option(TRITLAB_WERROR "Treat warnings as errors" OFF)
option(TRITLAB_SIMDE "Build the AVX-512 and VNNI kernels on SIMDe, to check them on a processor without those" OFF)
option(TRITLAB_TESTS "Build the program that replays test cases without Python" OFF)
set(TRITLAB_BACKENDS "" CACHE STRING "The vector backends to build, such as avx2;avxvnni. All if empty")
set(TRITLAB_PACKAGE tritlab CACHE STRING "The Python package to build: tritlab or tritlab_runtime")
set(TRITLAB_SANITIZE "" CACHE STRING "Sanitisers, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wstrict-prototypes)
if(TRITLAB_WERROR)
  add_compile_options(-Werror)
endif()
if(TRITLAB_SANITIZE)
  # A report needs only line numbers, and tracking variables through inlined kernels would double the build's time.
  add_compile_options(-fsanitize=${TRITLAB_SANITIZE} -fno-sanitize-recover=all -g1)
  add_link_options(-fsanitize=${TRITLAB_SANITIZE})
endif()
include_directories(csrc/core csrc/host)

add_subdirectory(csrc)

if(SKBUILD)
  if(SKBUILD_SABI_COMPONENT)
    find_package(Python REQUIRED COMPONENTS Interpreter ${SKBUILD_SABI_COMPONENT})
    python_add_library(_core MODULE USE_SABI 3.11 WITH_SOABI csrc/python/module.c)
  else() # free-threaded Python has no stable ABI
    find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
    python_add_library(_core MODULE WITH_SOABI csrc/python/module.c)
  endif()
  target_compile_definitions(_core PRIVATE PY_SSIZE_T_CLEAN)
  target_link_libraries(_core PRIVATE tritlab)
  if(MINGW) # so that the wheel needs none of the compiler's libraries
    target_link_options(_core PRIVATE -static)
  endif()
  install(TARGETS _core LIBRARY DESTINATION ${TRITLAB_PACKAGE}/runtime)

  if(TRITLAB_PACKAGE STREQUAL "tritlab_runtime")
    include(runtime/modules.cmake)
  elseif(NOT SKBUILD_STATE STREQUAL "editable")
    # An export copies the runtime's sources. An editable install finds them in the checkout.
    install(DIRECTORY csrc DESTINATION tritlab/export PATTERN python EXCLUDE)
  endif()
endif()

if(TRITLAB_TESTS)
  add_executable(replay tests/native/replay.c)
  target_link_libraries(replay PRIVATE tritlab)
endif()
