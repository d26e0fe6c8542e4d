# A C++ program on a model from `tritlab export --to c --host --name model`. docs/guides/c.md tells how to build it.
cmake_minimum_required(VERSION 3.18...4.1)
set(CMAKE_BUILD_TYPE Release CACHE STRING "")
project(classify LANGUAGES C CXX)

set(MODEL "" CACHE PATH "The folder that the export wrote")
add_subdirectory(${MODEL} model)

add_executable(classify classify.cpp)
target_compile_features(classify PRIVATE cxx_std_11)
target_link_libraries(classify PRIVATE model)
