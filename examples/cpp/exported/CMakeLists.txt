cmake_minimum_required(VERSION 3.18)
project(exported CXX)

find_package(blockmap 0.1 REQUIRED)

add_executable(exported main.cpp)
target_link_libraries(exported PRIVATE blockmap::blockmap)
