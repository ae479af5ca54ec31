shardscope_sources(sources "${CMAKE_CURRENT_SOURCE_DIR}")
add_executable(shardscope ${sources})
shardscope_join_sources(shardscope ${sources})
target_link_libraries(shardscope PRIVATE shardscope_ui CLI11::CLI11 nlohmann_json::nlohmann_json)
target_compile_definitions(shardscope PRIVATE SHARDSCOPE_VERSION="${PROJECT_VERSION}")
# Parsing arguments and printing are never hot, and their libraries are slow to optimise.
target_compile_options(shardscope PRIVATE $<$<CONFIG:Release>:-Og>)
target_precompile_headers(shardscope PRIVATE "${CMAKE_SOURCE_DIR}/cmake/pch_app.h")
