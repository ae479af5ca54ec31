#pragma once

#include "base/ids.h"

#include <vector>

namespace shardscope {

using SiteId = std::uint32_t;
inline constexpr std::uint32_t kNoDetail = UINT32_MAX;

/// Rows that are sorted and do not overlap, in columns. A row costs 24 bytes.
struct Track {
    std::vector<Moment> starts;
    std::vector<Moment> ends;
    std::vector<SiteId> sites;
    /// By the kind of the row's site: a CallId, an index into `Recording::runs`, or `kNoDetail`.
    std::vector<std::uint32_t> details;

    std::size_t size() const { return starts.size(); }
    void append(Moment start, Moment end, SiteId site, std::uint32_t detail = kNoDetail) {
        starts.push_back(start);
        ends.push_back(end);
        sites.push_back(site);
        details.push_back(detail);
    }
};

} // namespace shardscope
