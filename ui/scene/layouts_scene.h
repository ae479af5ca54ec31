#pragma once

// The layouts that a search tried, as step time against memory.

#include "models/search.h"
#include "ui/scene/plot.h"

namespace shardscope {

struct LayoutsPlot {
    /// Layouts that are far too slow or too large to matter are left out, but for the candidate `kept`.
    LayoutsPlot(const SearchResult& result, const Theme& theme, int kept = -1);

    /// Nothing for a candidate that is left out.
    std::optional<PlotIndex> pointOf(std::size_t candidate) const;
    std::size_t candidateAt(PlotIndex index) const { return candidates[index.series][index.point]; }

    Plot plot;
    /// By series and point: the index in `SearchResult::candidates`.
    std::vector<std::vector<std::size_t>> candidates;
};

/// "412 of 3,508 layouts fit 80 GiB".
QString summarizeSearch(const SearchResult& result);

/// The plot with its title, and the fastest layout ringed.
std::unique_ptr<Scene> makeSearchPicture(std::shared_ptr<const SearchResult> result, const Cluster& cluster,
                                         int width = 0);

} // namespace shardscope
