#pragma once

// What each process looks like in the mesh, and what it says there.

#include "recording/state_cache.h"
#include "ui/scene/paint.h"
#include "ui/scene/scene.h"

namespace shardscope {

/// What the cells are coloured by. State and memory are at the cursor; wait and bytes are of the whole recording.
enum class MeshMode : std::uint8_t { State, Wait, Bytes, Memory };

struct CellLook {
    enum class Pattern : std::uint8_t { Plain, Hatched, Stuck, Dashed };

    QRgb fill = 0;
    Pattern pattern = Pattern::Plain;

    auto operator<=>(const CellLook&) const = default;
};

/// A selected tensor that has a layout takes the place of the mode.
class MeshLooks {
public:
    MeshLooks(const ViewState& state, const RecordingSummary& summary, StateCache& states, MeshMode mode,
              const Theme& theme);

    CellLook lookOf(ProcessId process) const;
    /// What a cell says below its rank, the most telling line first.
    QStringList linesOf(std::span<const ProcessId> members) const;
    /// The member whose figure is highest, where cells show a magnitude; else nothing.
    std::optional<ProcessId> highestOf(std::span<const ProcessId> members) const;
    bool showsShards() const { return m_shards.has_value(); }
    /// Whether it is in a wait that never ends. Only the state mode knows.
    bool stuck(ProcessId process) const;

    /// One sentence on what the picture shows.
    QString caption() const;
    std::vector<LegendItem> legend() const;
    /// The labels of the colour scale's ends, where cells show a magnitude.
    std::optional<std::pair<QString, QString>> scale() const;

private:
    /// What the state mode tells apart: an ActivityState, or one of these.
    enum Status : std::uint8_t { kBackward = 9, kOptimizing, kCopying, kOnHost, kStartingUp, kCulprit, kStatuses };
    struct Shards {
        Layout layout;
        /// Empty if it is not known.
        std::optional<Shape> whole;
    };

    void findShards();
    void measure();
    CellLook lookOfStatus(int status) const;
    QString nameOfStatus(int status) const;
    QString figureText(double figure) const;
    /// Which of the tensor's distinct pieces a rank holds, and how many there are.
    std::pair<std::int64_t, std::int64_t> pieceOf(Rank rank) const;

    const ViewState& m_state;
    const RecordingSummary& m_summary;
    const Recording& m_recording;
    MeshMode m_mode;
    const Theme& m_theme;
    std::optional<Shards> m_shards;
    /// By process; only the one that the mode needs is filled. An unknown figure is negative.
    std::vector<std::uint8_t> m_statuses;
    std::vector<double> m_figures;
    std::array<CellLook, kStatuses> m_looks;
    double m_lowest = 0;
    double m_highest = -1;
};

} // namespace shardscope
