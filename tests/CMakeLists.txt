# One executable holds every Qt Test class, to keep the build short. CTest runs it once for each folder.
file(GLOB entries CONFIGURE_DEPENDS LIST_DIRECTORIES true "${CMAKE_CURRENT_SOURCE_DIR}/*")
list(FILTER entries EXCLUDE REGEX "/(bench|fuzz|CMakeLists.txt|conform.cmake)$")
shardscope_sources(sources ${entries})
add_executable(shardscope_tests ${sources})
shardscope_use_moc(shardscope_tests)
target_link_libraries(shardscope_tests PRIVATE shardscope_ui Qt6::Test)
target_compile_options(shardscope_tests PRIVATE $<$<CONFIG:Release>:-O0>)
target_precompile_headers(shardscope_tests PRIVATE "${CMAKE_SOURCE_DIR}/cmake/pch_tests.h")
set_source_files_properties(support/tsan_clone.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)

foreach(entry IN LISTS entries)
    cmake_path(GET entry FILENAME folder)
    file(GLOB_RECURSE tests CONFIGURE_DEPENDS "${entry}/*_test.cpp")
    if(tests)
        add_test(NAME ${folder} COMMAND shardscope_tests ${folder})
    endif()
endforeach()

include(conform.cmake)

shardscope_sources(bench_sources "${CMAKE_CURRENT_SOURCE_DIR}/bench")
if(bench_sources)
    add_executable(shardscope_bench EXCLUDE_FROM_ALL ${bench_sources} support/paths.cpp support/desc_model.cpp)
    target_link_libraries(shardscope_bench PRIVATE shardscope_ui benchmark::benchmark)
endif()

# Only the preset `asan` can link this. Every preset lists it, so that clang-tidy checks it.
shardscope_sources(fuzz_sources "${CMAKE_CURRENT_SOURCE_DIR}/fuzz")
add_executable(shardscope_fuzz EXCLUDE_FROM_ALL ${fuzz_sources} support/paths.cpp)
target_include_directories(shardscope_fuzz PRIVATE "${CMAKE_SOURCE_DIR}")
target_link_libraries(shardscope_fuzz PRIVATE shardscope_core)
target_link_options(shardscope_fuzz PRIVATE -fsanitize=fuzzer)
