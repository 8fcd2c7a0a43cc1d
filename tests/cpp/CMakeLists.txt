cmake_minimum_required(VERSION 3.18)
project(tests CXX)

find_package(blockmap REQUIRED)
find_package(blockmap REQUIRED) # As two parts of one project would.

foreach(program api bare)
    add_executable(${program} ${program}.cpp)
    target_link_libraries(${program} PRIVATE blockmap::blockmap)
endforeach()
