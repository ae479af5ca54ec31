#pragma once

// Where a trace's bytes come from. Readers never learn whether it was a plain file, gzip or a member of a zip archive.

#include "base/ids.h"
#include "base/result.h"

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace shardscope {

struct TraceFile {
    std::filesystem::path path;
    /// Its name within the zip archive at `path`, or "".
    std::string member;
    /// The user gave this very file, rather than a folder or an archive that holds it.
    bool named = false;

    /// The last part of its name.
    std::string name() const;
    /// For errors: "logs.zip/rank0.json".
    Location where() const;
    /// The number after "rank", "worker" or "workerlog" in its name, or else a number that ends the name or its stem.
    std::optional<Rank> rankInName() const;
};

class ByteSource {
public:
    virtual ~ByteSource() = default;
    /// Fills `buffer`, short only at the end. Packed data that is cut or damaged ends there, and sets `cutShort`.
    virtual Result<std::size_t> read(std::span<char> buffer) = 0;
    /// How much of the stored file has been read, from 0 to 1.
    virtual double fraction() const = 0;
    virtual bool cutShort() const { return false; }
};

/// Unpacks gzip, and turns UTF-16 that has a byte-order mark into UTF-8. A UTF-8 mark is dropped.
Result<std::unique_ptr<ByteSource>> openSource(const TraceFile& file);
/// At most the first `limit` unpacked bytes.
Result<std::string> readUnpacked(const TraceFile& file, std::size_t limit = std::string::npos);

/// The files in the order given, with folders and zip archives opened. Within those, "rank2" sorts before "rank10".
/// `depth` is the number of levels of folders inside a folder that are searched.
Result<std::vector<TraceFile>> listTraceFiles(std::span<const std::filesystem::path> paths, int depth = 0);

} // namespace shardscope
