#pragma once

// What lets a view of any zoom cost only as much as it has pixels.

#include "recording/folding.h"
#include "recording/queries.h"

#include <array>
#include <map>
#include <stop_token>

namespace shardscope {

/// What time is spent on. A collective is Wait until its last member comes, and Transfer from then on.
enum class TimeUse : std::uint8_t { Forward, Backward, Optimize, Transfer, Wait, Memory, Sparse, Annotation };
inline constexpr std::size_t kTimeUses = 8;

TimeUse timeUseOf(const Site& site);
/// Null if it was not tracked.
const Counter* memoryOf(const Process& process);

/// The spans that share one pixel.
struct MergedSpans {
    /// Nanoseconds, by TimeUse.
    std::array<float, kTimeUses> time = {};
    float longest = 0;
    std::uint32_t count = 0;
};

/// Pixel x covers [from + x * nanosPerPixel, from + (x + 1) * nanosPerPixel).
struct PixelGrid {
    double from = 0;
    double nanosPerPixel = 1;
    int width = 0;

    double xOf(Moment moment) const { return (static_cast<double>(moment) - from) / nanosPerPixel; }
    double timeAt(double x) const { return from + x * nanosPerPixel; }
};

/// One or more tracks at one zoom.
struct ZoomedTrack {
    /// Spans at least this many pixels wide are listed, and the others merged.
    double narrowest = 3;
    /// In order within each track. A run is here whole if its ops would be too thin to tell apart.
    std::vector<Span> wide;
    /// One for each pixel.
    std::vector<MergedSpans> merged;
    /// Parts of calls that were merged, but are sparse enough to be pointed at.
    std::vector<Span> thinCalls;
};

/// Neighbouring ops of a run that have one use.
struct RunPiece {
    /// Where it ends, as a fraction of the run.
    double end = 0;
    TimeUse use = TimeUse::Forward;
};

/// Immutable. It takes one pass over the rows to build, and a fifth of their memory at most.
class RecordingSummary {
public:
    /// Null if it was cancelled.
    static std::shared_ptr<const RecordingSummary> build(std::shared_ptr<const Recording> recording,
                                                         const std::stop_token& stop = {});

    const Recording& recording() const { return *m_recording; }
    const std::vector<ProcessTotals>& totals() const { return m_totals; }
    /// By process; see `oddnessOf`.
    const std::vector<Oddness>& oddness() const { return m_oddness; }
    /// The process whose memory has the highest peak, or -1 if none was tracked.
    ProcessId fullestProcess() const { return m_fullest; }
    /// The startup and the steps of the whole job. Each ends when the last process ends it.
    const std::vector<Phase>& steps() const { return m_steps; }
    /// Whether any time at all has this use.
    bool has(TimeUse use) const { return m_uses[static_cast<std::size_t>(use)]; }
    const std::vector<RunPiece>& piecesOf(std::uint32_t run) const { return m_runs[run].pieces; }

    /// Adds what a track has inside `grid` to `zoomed`, whose `merged` must have the grid's width.
    void zoom(LaneId lane, int depth, const PixelGrid& grid, ZoomedTrack& zoomed) const;
    /// The longest op or event that touches [from, to]: the one that a pixel stands for.
    std::optional<Span> longestIn(LaneId lane, int depth, Moment from, Moment to) const;
    /// The flows that are under way at some time in [from, to], among a few that are not.
    std::span<const Flow> flowsNear(Moment from, Moment to) const;
    /// The highest value of a process's counter in each pixel, or NaN before its first.
    std::vector<double> counterPeaks(ProcessId process, std::size_t counter, const PixelGrid& grid) const;

private:
    struct Node {
        Moment start = 0;
        Moment end = 0;
        MergedSpans spans;
    };
    /// A node of level 0 covers `kLeafRows` rows, and any other `kFanOut` nodes of the level below.
    using Pyramid = std::vector<std::vector<Node>>;
    struct RunShape {
        std::vector<RunPiece> pieces;
        std::array<float, kTimeUses> share = {};
        float longestShare = 0;
    };
    class Zoom;

    void addRow(const Track& track, std::size_t row, MergedSpans& into) const;
    void summariseRuns();
    void summariseProcess(ProcessId process);
    Pyramid pyramidOf(const Track& track) const;
    const Pyramid* findPyramid(LaneId lane, int depth) const;

    std::shared_ptr<const Recording> m_recording;
    /// By site. A Site is too large to read for every row.
    std::vector<std::pair<SpanKind, TimeUse>> m_sites;
    std::vector<RunShape> m_runs;
    /// Short tracks and counters have no entry.
    std::map<std::pair<LaneId, int>, Pyramid> m_pyramids;
    std::map<std::pair<ProcessId, std::size_t>, std::vector<double>> m_counterBlocks;
    std::vector<ProcessTotals> m_totals;
    std::vector<Oddness> m_oddness;
    std::vector<Phase> m_steps;
    Nanos m_longestFlow = 0;
    ProcessId m_fullest = -1;
    std::array<bool, kTimeUses> m_uses = {};
};

using SummaryPtr = std::shared_ptr<const RecordingSummary>;

} // namespace shardscope
