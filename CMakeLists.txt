cmake_minimum_required(VERSION 3.26...4.1)
project(tritlab LANGUAGES C)

option(TRITLAB_WERROR "Treat warnings as errors" OFF)
option(TRITLAB_SIMDE "Build the AVX-512 kernels on SIMDe, to check them on a processor without AVX-512" OFF)
option(TRITLAB_TESTS "Build the program that replays test cases without Python" OFF)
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
  add_compile_options(-fsanitize=${TRITLAB_SANITIZE} -fno-sanitize-recover=all -g)
  add_link_options(-fsanitize=${TRITLAB_SANITIZE})
endif()
include_directories(csrc/core csrc/host)

add_subdirectory(csrc)

if(SKBUILD)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.SABIModule)
  python_add_library(_core MODULE USE_SABI 3.11 WITH_SOABI csrc/python/module.c)
  target_compile_definitions(_core PRIVATE PY_SSIZE_T_CLEAN)
  target_link_libraries(_core PRIVATE tritlab)
  install(TARGETS _core DESTINATION tritlab/runtime)

  # An export copies the runtime's sources. An editable install finds them in the checkout.
  if(NOT SKBUILD_STATE STREQUAL "editable")
    install(DIRECTORY csrc DESTINATION tritlab/export/c PATTERN python EXCLUDE)
  endif()
endif()

if(TRITLAB_TESTS)
  add_executable(replay tests/native/replay.c)
  target_link_libraries(replay PRIVATE tritlab)
endif()
