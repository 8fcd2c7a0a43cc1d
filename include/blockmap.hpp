// The C++ API of blockmap. docs/cpp.md is its manual.
#pragma once

#include "blockmap/classes.hpp"
#include "blockmap/compat.hpp"
#include "blockmap/exported.hpp"
#include "blockmap/io.hpp"
#include "blockmap/module.hpp"
#include "blockmap/operations.hpp"
