# Compiler and linker settings. ccache and mold are used where they are installed.

find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
    set(CMAKE_CXX_COMPILER_LAUNCHER "${CMAKE_COMMAND}" -E env "CCACHE_BASEDIR=${CMAKE_SOURCE_DIR}" CCACHE_DEPEND=1
        CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime "${CCACHE_PROGRAM}")
endif()
find_program(MOLD_PROGRAM mold)
if(MOLD_PROGRAM)
    add_link_options(-fuse-ld=mold)
endif()

set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
# Fused multiply-adds would make the bits of a result depend on the optimiser.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare -ffp-contract=off)
# These let the loops marked `omp simd` become vector code. None of them changes a result.
add_compile_options(-fopenmp-simd -fno-math-errno -fno-trapping-math)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # GCC 12 raises these falsely inside std::string, std::optional and std::variant.
    add_compile_options(-Wno-maybe-uninitialized -Wno-restrict -Wno-array-bounds -Wno-stringop-overflow
        -Wno-stringop-overread)
endif()
add_link_options(LINKER:--as-needed)

set(SHARDSCOPE_SANITIZERS "" CACHE STRING "A value for -fsanitize=, such as address,undefined")
if(SHARDSCOPE_SANITIZERS)
    add_compile_options(-fsanitize=${SHARDSCOPE_SANITIZERS} -fno-sanitize-recover=all -fno-omit-frame-pointer)
    add_link_options(-fsanitize=${SHARDSCOPE_SANITIZERS})
endif()

# Every source under the given folders, so that adding a file needs no edit to a list.
function(shardscope_sources result)
    set(patterns)
    foreach(folder IN LISTS ARGN)
        list(APPEND patterns "${folder}/*.cpp" "${folder}/*.h")
    endforeach()
    file(GLOB_RECURSE found CONFIGURE_DEPENDS ${patterns})
    set(${result} ${found} PARENT_SCOPE)
endfunction()

# Runs moc for a target. With the compiler's own macros set, moc would read <concepts>, which it cannot parse. And
# CMake 3.25 does not run it again for a file that a glob has added, unless its stamp is gone.
function(shardscope_use_moc target)
    set_target_properties(${target} PROPERTIES AUTOMOC ON AUTOMOC_COMPILER_PREDEFINES OFF)
    file(REMOVE "${CMAKE_CURRENT_BINARY_DIR}/${target}_autogen/timestamp")
endfunction()

# Compiles a folder's sources as one unit, which halves a cold build. A large folder is cut by
# the files' first letters, so that a new file never moves another. Private names must differ within a unit. A file
# that opens a namespace or names its own `Kind` stays alone.
function(shardscope_join_sources target)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ${SHARDSCOPE_JOIN_SOURCES} UNITY_BUILD_MODE GROUP)
    list(FILTER ARGN INCLUDE REGEX "\\.cpp$")
    foreach(source IN LISTS ARGN)
        file(STRINGS "${source}" leaks REGEX "^using (namespace|Kind) ")
        if(leaks)
            continue()
        endif()
        cmake_path(GET source PARENT_PATH folder)
        cmake_path(GET folder FILENAME unit)
        file(GLOB siblings "${folder}/*.cpp")
        list(LENGTH siblings count)
        foreach(letters a-c d-h i-o p q-s t-z)
            if(count GREATER 12 AND source MATCHES "/[${letters}][^/]*$")
                string(APPEND unit "_${letters}")
            endif()
        endforeach()
        set_source_files_properties("${source}" PROPERTIES UNITY_GROUP "${unit}")
    endforeach()
endfunction()
