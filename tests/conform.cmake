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
add_conform_test(ps-run corpus/paddle/ps-run)
add_conform_test(reshard corpus/paddle/reshard)
# Three cases are left out. Their recorder casts each 16-bit tensor after splitting it, and in Paddle 3.3.1 that cast
# replicates an unevenly split tensor, so they expect whole tensors where the layout asks for pieces.
# Given a tensor that really has the layout, Paddle loads the pieces that we cut: see tests/paddle/test_checkpoints.py.
add_conform_test(checkpoint corpus/paddle/checkpoint
    --only "^(?!.*distcp-3.3-(both-axes-to-block-mp3|dp2-mp2-to-block-mp4|mp4-to-block-mp3))")
add_conform_test(traces corpus/paddle/traces)
add_conform_test(heter corpus/paddle/heter)
