cmake_minimum_required(VERSION 3.18)
project(dynamics CXX)

find_package(blockmap 0.1 REQUIRED)

add_executable(dynamics main.cpp)
target_link_libraries(dynamics PRIVATE blockmap::blockmap)
