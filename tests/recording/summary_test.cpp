#include "recording/span_search.h"
#include "recording/state_cache.h"
#include "tests/support/recordings.h"
#include "tests/support/test.h"

namespace shardscope {
using namespace test;

class SummaryTest : public QObject {
    Q_OBJECT

    static ZoomedTrack zoomed(const RecordingSummary& summary, LaneId lane, const PixelGrid& grid, double narrowest) {
        ZoomedTrack track{.narrowest = narrowest, .merged = std::vector<MergedSpans>(grid.width)};
        summary.zoom(lane, 0, grid, track);
        return track;
    }
    static PixelGrid whole(const Recording& recording, int width) {
        return {0, static_cast<double>(recording.end + 1) / width, width};
    }
    /// Every op of a lane, the slow way.
    static std::vector<Span> spansOfLane(const Recording& recording, LaneId lane) {
        std::vector<Span> spans;
        forEachSpan(recording, lane, 0, 0, kNever, [&](const Span& span) { return spans.push_back(span), true; });
        return spans;
    }

private slots:
    void noZoomLosesTime() {
        for (const auto& recording : {tracedRecording(1, 2, 2500), layeredRecording(2, 600, 1)}) {
            const SummaryPtr summary = RecordingSummary::build(recording);
            double expected = 0;
            for (const Span& span : spansOfLane(*recording, 0))
                expected += static_cast<double>(span.end - span.start);
            for (const int width : {1, 7, 100, 1500, 9000, 60'000}) {
                const ZoomedTrack track = zoomed(*summary, 0, whole(*recording, width), 3);
                double total = 0;
                for (const Span& span : track.wide)
                    total += static_cast<double>(span.end - span.start);
                for (const MergedSpans& pixel : track.merged)
                    total += std::accumulate(pixel.time.begin(), pixel.time.end(), 0.0);
                QVERIFY2(std::abs(total / expected - 1) < 1e-4, qPrintable(QString::number(width)));
            }
        }
    }

    void aPixelKeepsItsOutlier() {
        const auto recording = tracedRecording(1, 4, 3000);
        const SummaryPtr summary = RecordingSummary::build(recording);
        const Span stray = rowSpan(*recording, 0, 0, 1500);
        const PixelGrid grid = whole(*recording, 50);
        const ZoomedTrack track = zoomed(*summary, 0, grid, 3);
        QVERIFY(track.wide.empty());
        QCOMPARE(track.merged[static_cast<std::size_t>(grid.xOf(stray.start))].longest, 1'200'000.0F);
        QVERIFY(track.merged[40].longest <= 40'000);
        QVERIFY(summary->longestIn(0, 0, 0, recording->end / 2) == stray);
    }

    void runsOpenOnlyWhenWide() {
        const auto recording = layeredRecording(1, 4);
        const SummaryPtr summary = RecordingSummary::build(recording);
        const auto firstKind = [&](int width) {
            return recording->sites[zoomed(*summary, 0, whole(*recording, width), 3).wide.at(0).site].kind;
        };
        QCOMPARE(firstKind(100), SpanKind::Run);
        QCOMPARE(firstKind(3000), SpanKind::Compute);
    }

    void aCounterKeepsItsSpike() {
        const auto recording = tracedRecording(1, 1, 8000);
        Counter& counter = recording->processes[0].counters[0];
        counter.values[777] = 99;
        const PixelGrid grid = whole(*recording, 9);
        const std::vector<double> peaks = RecordingSummary::build(recording)->counterPeaks(0, 0, grid);
        for (int x = 0; x < grid.width; ++x)
            QCOMPARE(peaks[x], x == static_cast<int>(grid.xOf(counter.times[777])) ? 99.0 : 6.0);
    }

    void findsTheOneOddRank() {
        const SummaryPtr summary = RecordingSummary::build(layeredRecording(1024, 4, 421));
        QCOMPARE(std::ranges::count_if(summary->oddness(), &Oddness::odd), 1);
        QCOMPARE(summary->oddness()[421].kind, Oddness::Kind::ComputesMore);
        QCOMPARE(summary->totals()[421].wait, 0);
        QCOMPARE(summary->totals()[420].wait, summary->totals()[421].compute - summary->totals()[420].compute);
        QCOMPARE(summary->totals()[420].sent, 4 << 20);
        QVERIFY(std::ranges::none_of(RecordingSummary::build(layeredRecording(64, 4))->oddness(), &Oddness::odd));
    }

    void aTraceWithNoCallsDoesNotSayWhoComputesMore() {
        const auto recording = layeredRecording(8, 4, 3);
        std::vector<ProcessTotals> totals = RecordingSummary::build(recording)->totals();
        recording->measured = true;
        recording->calls.clear();
        QCOMPARE(oddnessOf(*recording, totals)[3].kind, Oddness::Kind::Differs);
    }

    void anUnknownSizeIsNotZero() {
        const auto recording = layeredRecording(2, 2);
        for (Call& call : recording->calls)
            call.bytes = kUnknownBytes;
        QCOMPARE(RecordingSummary::build(recording)->totals()[0].sent, kUnknownBytes);
    }

    void foldsEqualSlices() {
        std::vector<int> values(12, 0);
        values[1 * 3 + 2] = 1;
        const std::vector<std::vector<AxisIndices>> expected = {{{0, 2, 3}, {1}}, {{0, 1}, {2}}};
        QVERIFY(foldAxes({4, 3}, values) == expected);
    }

    void cachedStatesAreTheSearchedOnes() {
        for (const auto& recording : {tracedRecording(2, 2, 20), layeredRecording(2, 4, 1)}) {
            std::vector<Moment> edges;
            for (const Span& span : spansOfLane(*recording, 0))
                edges.insert(edges.end(), {span.start, (span.start + span.end) / 2, span.end});
            StateCache cache(RecordingSummary::build(recording));
            const RandomKey random(3);
            for (std::size_t turn = 0, edge = 0; turn < 3000; ++turn) {
                edge = (edge + edges.size() + random.bits(2 * turn) % 4 - 1) % edges.size();
                const Moment moment =
                    std::max<Moment>(edges[edge] + static_cast<Moment>(random.bits(2 * turn + 1) % 3) - 1, 0);
                const Activity activity = activityAt(*recording, 0, moment);
                QCOMPARE(cache.at(0, moment).state, activity.state);
                if (activity.state == ActivityState::Computing && !recording->measured)
                    QCOMPARE(cache.at(0, moment).use, timeUseOf(recording->sites[activity.span->site]));
            }
        }
    }

    void totalsMatchAPlainSum() {
        const auto recording = layeredRecording(1, 10);
        const RandomKey random(4);
        for (std::uint64_t turn = 0; turn < 20; ++turn) {
            const auto from = static_cast<Moment>(random.bits(2 * turn) % recording->end);
            const Moment to = from + static_cast<Moment>(random.bits(2 * turn + 1) % recording->end);
            std::map<std::string, std::pair<std::int64_t, Nanos>> expected;
            for (const Span& span : spansOfLane(*recording, 0)) {
                if (span.end > from && span.start < to) {
                    ++expected[recording->sites[span.site].name].first;
                    expected[recording->sites[span.site].name].second +=
                        std::min(span.end, to) - std::max(span.start, from);
                }
            }
            const TrackRef track{0, 0};
            const std::vector<NameTotal> totals = totalsByName(*recording, {&track, 1}, from, to);
            QCOMPARE(totals.size(), expected.size());
            QVERIFY(std::ranges::is_sorted(totals, std::greater(), &NameTotal::time));
            for (const NameTotal& total : totals) {
                QCOMPARE(total.count, expected[total.name].first);
                QVERIFY(std::abs(total.time - expected[total.name].second) <= total.count); // each op of a run rounds
            }
        }
    }

    void searchGoesRoundEveryMatch() {
        const auto recording = layeredRecording(3, 4);
        const SpanSearch search(*recording, " GELU_g");
        QCOMPARE(search.count(), 3 * 2 * 10);
        const std::vector<Span>& matches = search.listed();
        QCOMPARE(std::ssize(matches), search.count());
        for (std::size_t index = 0; index < matches.size(); ++index) {
            const Span& next = matches[(index + 1) % matches.size()];
            QCOMPARE(recording->sites[next.site].name, "gelu_grad");
            QVERIFY(search.next(matches[index], Direction::Forwards) == next);
            QVERIFY(search.next(next, Direction::Backwards) == matches[index]);
        }
        QVERIFY(!SpanSearch(*recording, "conv").next({}, Direction::Forwards));
    }
};

SHARDSCOPE_TEST(SummaryTest)

} // namespace shardscope

#include "summary_test.moc"
