cmake_minimum_required(VERSION 3.18)
project(normalize CXX)

find_package(blockmap 0.1 REQUIRED)

add_library(normalize MODULE normalize.cpp)
target_link_libraries(normalize PRIVATE blockmap::blockmap)
