# The answers recorded from real Paddle, in the `shared` folder beside the checkout. Each test skips without it.
function(add_conform_test name)
    add_test(NAME conform-${name}
        COMMAND sh -c [[if ! cd "$0" 2> /dev/null
                        then echo "skipped: $0 is absent" && exit 77
                        fi
                        ./conform "$@"]]
                "${CMAKE_SOURCE_DIR}/../shared" $<TARGET_FILE:shardscope> ${ARGN})
    set_tests_properties(conform-${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

add_conform_test(reports corpus/reports)
add_conform_test(parallel corpus/paddle/parallel)
add_conform_test(pir corpus/paddle/pir)
add_conform_test(ps-plan corpus/paddle/ps-plan)
add_conform_test(reshard corpus/paddle/reshard)
add_conform_test(mesh corpus/paddle/checkpoint --command mesh)
add_conform_test(traces corpus/paddle/traces)
