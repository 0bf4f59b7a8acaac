// cmocka for C++. Include it last: its macros, such as fail(), collide with the standard library.
#pragma once

#include <csetjmp>
#include <cstdarg>
#include <cstddef>
#include <cstdint>

extern "C" {
#include <cmocka.h>
}
