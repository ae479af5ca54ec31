shardscope_sources(sources "${CMAKE_CURRENT_SOURCE_DIR}")
add_library(shardscope_core STATIC ${sources})
shardscope_join_sources(shardscope_core ${sources})

# io/proto/x.proto is included as "x.pb.h".
file(GLOB protos CONFIGURE_DEPENDS io/proto/*.proto)
if(protos)
    protobuf_generate_cpp(generated_sources generated_headers ${protos})
    add_library(shardscope_protos STATIC ${generated_sources} ${generated_headers})
    target_include_directories(shardscope_protos SYSTEM PUBLIC "${CMAKE_CURRENT_BINARY_DIR}")
    target_link_libraries(shardscope_protos PUBLIC protobuf::libprotobuf)
    target_link_libraries(shardscope_core PUBLIC shardscope_protos)
endif()

target_include_directories(shardscope_core PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(shardscope_core
    PUBLIC absl::flat_hash_map absl::flat_hash_set fmt::fmt tl::expected Threads::Threads
    PRIVATE Eigen3::Eigen PkgConfig::Graphviz PkgConfig::Zip simdjson::simdjson TBB::tbb yaml-cpp ZLIB::ZLIB)
target_precompile_headers(shardscope_core PRIVATE "${CMAKE_SOURCE_DIR}/cmake/pch_core.h")
