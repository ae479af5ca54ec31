// Public traces, against the figures that their sources publish.

#include "io/files.h"
#include "tests/support/traces.h"

#include <QJsonArray>
#include <QJsonDocument>
#include <QJsonObject>

#include <algorithm>

namespace shardscope {
namespace {

using namespace test;

WorkspacePtr openPublic(const char* name) {
    return openTrace(sharedPath("corpus/public/traces") / name);
}

double micros(Nanos time) {
    return static_cast<double>(time) / 1e3;
}

LaneId laneNamed(const Recording& recording, ProcessId process, const std::string& name) {
    for (const LaneId lane : recording.processes[process].lanes)
        if (recording.lanes[lane].name == name)
            return lane;
    throw std::runtime_error("no lane " + name);
}

/// The rows of all tracks of a process's lanes.
std::vector<Span> rowsOf(const Recording& recording, ProcessId process) {
    std::vector<Span> spans;
    for (const LaneId lane : recording.processes[process].lanes)
        for (int depth = 0; depth < std::ssize(recording.lanes[lane].tracks); ++depth)
            for (std::size_t row = 0; row < recording.lanes[lane].tracks[depth].size(); ++row)
                spans.push_back(rowSpan(recording, lane, depth, row));
    return spans;
}

/// As HolisticTraceAnalysis has it: starts rounded up and ends down to whole microseconds.
Recording inMicroseconds(const Workspace& open) {
    const auto round = [origin = open.trace->facts.origin](Moment& time, Nanos up) {
        time = (time + origin + up) / 1000 * 1000 - origin;
    };
    Recording recording = *open.recording;
    for (Lane& lane : recording.lanes)
        for (Track& track : lane.tracks)
            for (std::size_t row = 0; row < track.size(); ++row) {
                round(track.starts[row], 999);
                round(track.ends[row], 0);
            }
    for (Flow& flow : recording.flows) {
        round(flow.sent, 999);
        round(flow.arrived, 999);
    }
    return recording;
}

#define VERIFY_WITHIN(figure, expected, margin)                                                                        \
    QVERIFY2(std::abs((figure) - (expected)) <= (margin), qPrintable(QString::number(figure, 'g', 12)))

} // namespace

class TraceCorpusTest : public QObject {
    Q_OBJECT

private slots:
    void initTestCase() { SKIP_WITHOUT_SHARED(); }

    void everySetOpens() {
        const std::pair<const char*, std::int64_t> sets[] = {{"hta/trace_filter", 4855 + 4720},
                                                             {"hta/negative_queue_length_values_check", 108'936},
                                                             {"hta/ns_resolution_trace", 68'692},
                                                             {"hta/trace_diff/control", 109'123},
                                                             {"horovod/horovod_timeline_small.json", 605},
                                                             {"bytescheduler", 2302},
                                                             {"tensorflow/ip-172-31-19-241.trace.json.gz", 1774}};
        for (const auto& [name, expected] : sets) {
            const WorkspacePtr open = openPublic(name);
            std::int64_t events = 0;
            for (const ImportedFile& file : open->trace->facts.files)
                events += file.counts.truncated ? 0 : file.counts.events;
            QCOMPARE(events, expected);
        }
    }

    void dlrmAgreesWithHta() {
        const WorkspacePtr open = openPublic("param/dlrm_8ranks");
        const TraceReport& report = *open->trace;
        const auto hta =
            QJsonDocument::fromJson(must(readFile(sharedPath("corpus/public/traces/hta-figures.json"))).c_str());
        for (int rank = 0; rank < 8; ++rank) {
            const Breakdown& ours = report.ranks[rank].rounded;
            const QJsonValue theirs = hta["temporal_breakdown"]["ranks"][rank];
            QCOMPARE(micros(ours.span), theirs["span_us"].toDouble());
            QCOMPARE(micros(ours.idle), theirs["idle_us"].toDouble());
            QCOMPARE(micros(ours.compute), theirs["compute_us"].toDouble());
            VERIFY_WITHIN(100 * micros(ours.overlap) / micros(ours.communication),
                          hta["comm_compute_overlap"]["ranks"][rank]["overlap_percent"].toDouble(), 0.01);
            QCOMPARE(micros(ours.communication), (std::array{5798, 11336, 3492, 9774, 6587, 6251, 3558, 1746}[rank]));
            QCOMPARE(micros(ours.overlap), (std::array{261, 280, 275, 324, 37, 40, 269, 166}[rank]));
            QCOMPARE(micros(ours.waiting), hta["not_from_hta"]["peer_wait_us"][rank].toDouble());
        }
        const QJsonArray streams = hta["idle_time"]["streams"].toArray();
        for (const QJsonValue theirs : streams) {
            const int rank = theirs["rank"].toInt();
            const StreamGaps& ours =
                report.gaps[laneNamed(*open->recording, rank, fmt::format("stream {}", theirs["stream"].toInt()))];
            QCOMPARE(micros(ours.hostWait + ours.kernelWait + ours.other), theirs["host_wait_us"].toDouble() +
                                                                               theirs["kernel_wait_us"].toDouble() +
                                                                               theirs["other_us"].toDouble());
            // These two lack some launches, for which HTA makes up a time.
            if (theirs["stream"] == 7 && (rank == 1 || rank == 3))
                continue;
            QCOMPARE(micros(ours.hostWait), theirs["host_wait_us"].toDouble());
            QCOMPARE(micros(ours.kernelWait), theirs["kernel_wait_us"].toDouble());
        }
        std::vector<ProcessId> last;
        for (const Call& call : open->recording->calls)
            last.push_back(call.lastArrival);
        QCOMPARE(last, (std::vector{7, 7, 7, 7, 7, 5, 5, 4}));
        QVERIFY(report.stragglers.tooLittleEvidence);
    }

    void anAcceleratorThatIsNotCuda() {
        const WorkspacePtr open = openPublic("hta/mtia_trace_single_rank");
        const Breakdown& figures = open->trace->ranks[0].rounded;
        QCOMPARE(open->trace->facts.files[0].counts.events, 455'739);
        QCOMPARE(micros(figures.span), 13'328'071);
        QCOMPARE(micros(figures.compute), 7'305'597);
        VERIFY_WITHIN(100 * micros(figures.idle) / micros(figures.span), 42.38, 0.01);
        VERIFY_WITHIN(100 * micros(figures.other()) / micros(figures.span), 100 * 373'924.0 / 13'328'347, 0.01);
        const Recording& recording = *open->recording;
        QCOMPARE(micros(streamGaps(inMicroseconds(*open))[laneNamed(recording, 0, "stream 1")].hostWait), 417'937);
        QCOMPARE(recording.lanes[laneNamed(recording, 0, "stream 102")].kind, LaneKind::Compute);
    }

    void kinetosCountsHold() {
        const WorkspacePtr fine = openPublic("hta/ns_resolution_trace");
        const Recording& recording = *fine->recording;
        const Moment lastStep = recording.processes[0].steps.back().start;
        const auto launchedBefore = [&](const Flow& flow) {
            return recording.sites[flow.site].name == "launch" && flow.sent < lastStep;
        };
        QCOMPARE(std::ranges::count_if(recording.flows, launchedBefore), 4876);
        std::set<std::string> annotations;
        std::int64_t underOptimizer = 0;
        for (const Span& span : rowsOf(recording, 0)) {
            const Site& site = recording.sites[span.site];
            if (site.label != "gpu_user_annotation" || site.name.starts_with("ProfilerStep"))
                continue;
            annotations.insert(site.name);
            if (site.name == "Optimizer.step#SGD.step" && span.start < lastStep)
                underOptimizer += std::ranges::count_if(recording.flows, [&](const Flow& flow) {
                    return launchedBefore(flow) && flow.arrived >= span.start && flow.arrived < span.end;
                });
        }
        QCOMPARE(annotations.size(), 3);
        QCOMPARE(underOptimizer, 27);

        const WorkspacePtr cut = openPublic("hta/trace_filter");
        const Nanos origin = cut->trace->facts.origin;
        QCOMPARE(std::ranges::count_if(rowsOf(*cut->recording, 0),
                                       [&](const Span& span) {
                                           return span.start + origin >= 1682725898237042'000 &&
                                                  span.end + origin <= 1682725898240570'000;
                                       }),
                 93);

        const WorkspacePtr queued = openPublic("hta/negative_queue_length_values_check");
        QCOMPARE(
            std::ranges::count_if(queued->trace->gaps, [](const StreamGaps& gaps) { return gaps.longestQueue > 0; }),
            6);
    }

    void kinetoStatesGroupsAndRanks() {
        const WorkspacePtr nccl = openPublic("hta/nccl_parser_config");
        const Recording& recording = *nccl->recording;
        QCOMPARE(recording.calls.size(), 21);
        const Call& longest = *std::ranges::max_element(recording.calls, {},
                                                        [](const Call& call) { return call.end - call.transferStart; });
        QCOMPARE(longest.kind, CommKind::AllReduce);
        QCOMPARE(longest.bytes, 2'049'000 * 4);
        QCOMPARE(recording.groups[longest.group], (std::vector{0, 1}));

        const WorkspacePtr gloo = openPublic("hta/cpu_only");
        QCOMPARE(gloo->trace->facts.backend, "gloo");
        QCOMPARE(gloo->trace->facts.groupCount, 10);
        QCOMPARE(gloo->trace->facts.files[0].ranks, std::vector{34});
        QCOMPARE(missingRanks(*gloo->recording).size(), 299);
        QCOMPARE(std::ranges::count(openPublic("hta/rank_unavailable")->findings, "rank_not_stated", &Finding::code),
                 1);
    }

    void slowdownsAreWithinTwoPercent() {
        struct Published {
            const char* folder;
            double recorded, noDelay, ideal, slowdown, stageSlowdown;
            int stage, replica;
            const char* subject;
            double replicaSlowdown, lastStageShare;
        };
        for (const Published& set :
             {Published{"straggler-analysis/ST", 2.21445, 2.17270, 1.84330, 1.17870, 1.23226, 3, 1, "stage 3", 1.17787,
                        1.21936},
              Published{"straggler-analysis/AR/timeline-AR.json.gz", 46.64918, 46.33637, 23.48470, 1.97305, 1.97919, 0,
                        0, "rank 0 of stage 0", 1.97304, -0.00121}}) {
            const WorkspacePtr open = openPublic(set.folder);
            const WhatIf& ours = *open->trace->stragglers.whatIf;
            VERIFY_WITHIN(micros(ours.recorded) / 1e6, set.recorded, 0.001);
            VERIFY_WITHIN(micros(ours.noDelay) / 1e6 / set.noDelay, 1, 0.02);
            VERIFY_WITHIN(micros(ours.ideal) / 1e6 / set.ideal, 1, 0.02);
            VERIFY_WITHIN(ours.slowdown() / set.slowdown, 1, 0.02);
            VERIFY_WITHIN(ours.worst(Suspect::Kind::Stage)->slowdown / set.stageSlowdown, 1, 0.02);
            QCOMPARE(ours.worst(Suspect::Kind::Stage)->number, set.stage);
            QCOMPARE(ours.worst(Suspect::Kind::Replica)->number, set.replica);
            VERIFY_WITHIN(ours.worst(Suspect::Kind::Replica)->slowdown / set.replicaSlowdown, 1, 0.02);
            VERIFY_WITHIN(micros(ours.recorded) / micros(ours.noDelay), set.recorded / set.noDelay, 0.02);
            const auto last = std::ranges::find(ours.suspects, "stage 3", &Suspect::name);
            const Nanos removed = ours.noDelay - Replay(*open->recording).stepTime(last->processes, Delays::Dropped);
            VERIFY_WITHIN(micros(removed) / micros(ours.noDelay - ours.ideal), set.lastStageShare, 0.05);
            QCOMPARE(open->trace->stragglers.subject, set.subject);
        }
    }

    void megatronsRanksMergeAsItsOwnToolDoes() {
        const WorkspacePtr ours = openPublic("megatron-pp4");
        const WorkspacePtr merged = openPublic("megatron-pp4/data-1-pipeline-4-tensor-1-pp-aggregated.json.gz");
        const auto starts = [](const WorkspacePtr& open, int rank) {
            std::vector<Moment> times =
                open->recording->lanes[open->recording->processes[rank].lanes[0]].tracks[0].starts;
            for (Moment& time : times)
                time = (time + open->trace->facts.origin) / 1000;
            return times;
        };
        for (int rank = 0; rank < 4; ++rank) {
            QCOMPARE(starts(ours, rank).size(), 1280);
            QCOMPARE(starts(ours, rank), starts(merged, rank));
        }
    }

    void horovodAndTensorFlowKeepTheirTimes() {
        const WorkspacePtr horovod = openPublic("horovod/rotated_horovod_timeline.json");
        QCOMPARE(horovod->trace->facts.origin + horovod->recording->end, 1593673051473228'000);
        const WorkspacePtr flow = openPublic("tensorflow/tf2_cpu.trace.json.gz");
        QCOMPARE(flow->trace->facts.files[0].counts.spans, 798);
        QCOMPARE(flow->trace->facts.origin / 1000, 21'307);
        QCOMPARE((flow->trace->facts.origin + flow->recording->end) / 1000, 293'205);
    }

    void spansAreTiedToTheProgramBesideThem() {
        for (const char* name : {"static-2.6", "static-3.3"}) {
            const WorkspacePtr open = openTrace(sharedPath("corpus/paddle/traces") / name);
            int matmuls = 0;
            for (const Site& site : open->recording->sites) {
                if (site.program < 0)
                    continue;
                const std::string& type = open->recording->programs[site.program]->op(site.op).type;
                QVERIFY(site.name.starts_with(type));
                const bool isMatmul = type == "matmul_v2" || type == "pd_op.matmul";
                matmuls += isMatmul ? 1 : 0;
                QVERIFY(!isMatmul || site.label.ends_with(kGuessMark));
            }
            QCOMPARE(matmuls, 3);
            QVERIFY(open->trace->links->certain > 0);
        }
    }
};

SHARDSCOPE_TEST(TraceCorpusTest)

} // namespace shardscope

#include "trace_corpus_test.moc"
