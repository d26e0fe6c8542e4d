# An exported model's self-test as a firmware for an emulated Cortex-M. docs/guides/microcontroller.md walks through it.
cmake_minimum_required(VERSION 3.13...4.1)

set(MODEL "" CACHE PATH "The folder that `tritlab export --to c` wrote")
set(NAME "model" CACHE STRING "The model's name")
set(CPU "-mcpu=cortex-m4 -mfloat-abi=hard" CACHE STRING "The compiler's flags for the processor")

set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_C_COMPILER arm-none-eabi-gcc)
set(CMAKE_C_FLAGS "${CPU} -mthumb -O2 -ffunction-sections -fdata-sections")
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
project(firmware LANGUAGES C)

add_subdirectory(${MODEL} model)

add_executable(firmware startup.c ${MODEL}/example.c)
target_compile_definitions(firmware PRIVATE NO_STDIO)
target_link_libraries(firmware PRIVATE ${NAME})
target_link_options(firmware PRIVATE -nostartfiles --specs=nano.specs -T${CMAKE_CURRENT_SOURCE_DIR}/board.ld
                    LINKER:--gc-sections,--print-memory-usage,-Map=firmware.map)
