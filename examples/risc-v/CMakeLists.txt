# An exported model's self-test as a firmware for an emulated RV32IMC. docs/guides/microcontroller.md walks through it.
cmake_minimum_required(VERSION 3.13...4.1)

set(MODEL "" CACHE PATH "The folder that `tritlab export --to c` wrote")
set(NAME "model" CACHE STRING "The model's name")

set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_C_COMPILER riscv64-unknown-elf-gcc)
set(CMAKE_C_FLAGS "-march=rv32imc -mabi=ilp32 --specs=picolibc.specs -O2 -ffunction-sections -fdata-sections")
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
project(firmware LANGUAGES C)

add_subdirectory(${MODEL} model)

add_executable(firmware startup.c ${MODEL}/example.c)
target_compile_definitions(firmware PRIVATE NO_STDIO)
target_link_libraries(firmware PRIVATE ${NAME})
target_link_options(firmware PRIVATE -nostartfiles -T${CMAKE_CURRENT_SOURCE_DIR}/board.ld LINKER:--print-memory-usage)
