shardscope_sources(sources "${CMAKE_CURRENT_SOURCE_DIR}")
add_library(shardscope_ui STATIC ${sources})
shardscope_join_sources(shardscope_ui ${sources})
shardscope_use_moc(shardscope_ui)
target_include_directories(shardscope_ui PUBLIC "${CMAKE_SOURCE_DIR}")
target_link_libraries(shardscope_ui PUBLIC shardscope_core Qt6::Widgets Qt6::Svg)
target_compile_definitions(shardscope_ui PUBLIC QT_NO_EMIT)
# The time goes inside Qt, so -O2 would only slow the build.
target_compile_options(shardscope_ui PRIVATE $<$<CONFIG:Release>:-O1>)
target_precompile_headers(shardscope_ui PRIVATE "${CMAKE_SOURCE_DIR}/cmake/pch_ui.h")

# resources/icons/x.svg is ":/icons/x.svg".
file(GLOB icons CONFIGURE_DEPENDS "${CMAKE_SOURCE_DIR}/resources/icons/*.svg")
if(icons)
    qt_add_resources(shardscope_ui icons PREFIX / BASE "${CMAKE_SOURCE_DIR}/resources" FILES ${icons})
endif()

# The window looks for its samples in ../share/shardscope/samples, from the executable.
file(MAKE_DIRECTORY "${CMAKE_BINARY_DIR}/share/shardscope")
file(CREATE_LINK "${CMAKE_SOURCE_DIR}/samples" "${CMAKE_BINARY_DIR}/share/shardscope/samples" SYMBOLIC)
