if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  set(cpu x86_64)
elseif(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/monitor/hooks/${CMAKE_SYSTEM_PROCESSOR}.c)
  set(cpu ${CMAKE_SYSTEM_PROCESSOR})
else()
  set(cpu other)
endif()

# Every C file here is part of the core, except those for other CPUs.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/hooks/(x86_64|aarch64|other|no_relays)\\.c$")
list(APPEND sources ${CMAKE_CURRENT_SOURCE_DIR}/monitor/hooks/${cpu}.c)
if(NOT cpu STREQUAL x86_64)
  list(APPEND sources ${CMAKE_CURRENT_SOURCE_DIR}/monitor/hooks/no_relays.c)
endif()
set_property(GLOBAL PROPERTY PINDOWN_CORE_SOURCES ${sources})

pindown_library(pindown DESCRIPTION "A registration cache that is never stale"
                HEADERS pindown.h adapter.h monitor.h pool.h SOURCES ${sources})
# Sections let a test find exactly what a hook can reach. Without the PLT no hook needs the loader
# to bind a symbol, even in a static link, whose flags are the host's.
target_compile_options(pindown-objects PRIVATE -ffunction-sections -fdata-sections -fno-plt
                       -fno-semantic-interposition)
# Spans arrive as two words. Copied as one vector, each waits for its stores, which slows a miss.
target_compile_options(pindown-objects PRIVATE -fno-tree-slp-vectorize)
# Skylake and its heirs decode a jump slowly if it touches a 32-byte boundary. Where those fall is
# luck, and makes a quarter's difference to a hit. The first spelling is clang's, the second gcc's.
include(CheckCCompilerFlag)
if(cpu STREQUAL x86_64)
  foreach(flag -mbranches-within-32B-boundaries -Wa,-mbranches-within-32B-boundaries)
    string(MAKE_C_IDENTIFIER PINDOWN_HAS${flag} has_flag)
    check_c_compiler_flag(${flag} ${has_flag})
    if(${has_flag})
      target_compile_options(pindown-objects PRIVATE ${flag})
      break()
    endif()
  endforeach()
endif()
# Our references to libdl are weak, which does not make it "needed".
target_link_options(pindown PRIVATE LINKER:--no-as-needed)
target_link_libraries(pindown PRIVATE ${CMAKE_DL_LIBS})
target_link_libraries(pindown-static PUBLIC ${CMAKE_DL_LIBS})

# The core once more, with its test points and its checkers: see os/test_points.h.
if(PINDOWN_BUILD_TESTS)
  add_library(pindown-testing STATIC EXCLUDE_FROM_ALL ${sources})
  target_compile_definitions(pindown-testing PUBLIC PINDOWN_TEST_POINTS)
  target_include_directories(pindown-testing PUBLIC ${PROJECT_SOURCE_DIR}/include
                             ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(pindown-testing PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
endif()
