# A C++ program that classifies raw floats with a model from `tritlab export --to c --host --name model`:
#
#   cmake -S examples/host -B build/classify -DMODEL="$PWD/model" && cmake --build build/classify --parallel 4
#   build/classify/classify < inputs.f32
cmake_minimum_required(VERSION 3.18...4.1)
set(CMAKE_BUILD_TYPE Release CACHE STRING "")
project(classify LANGUAGES C CXX)

set(MODEL "" CACHE PATH "The folder that the export wrote")
add_subdirectory(${MODEL} model)

add_executable(classify classify.cpp)
target_compile_features(classify PRIVATE cxx_std_11)
target_link_libraries(classify PRIVATE model)
