#include "io/trace/source.h"

#include "base/text.h"
#include "base/units.h"
#include "io/files.h"
#include "io/limits.h"

#include <zip.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>

namespace shardscope {
namespace {

namespace fs = std::filesystem;
using SourcePtr = std::unique_ptr<ByteSource>;
using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

constexpr std::size_t kChunk = 1 << 16;
constexpr std::string_view kDigits = "0123456789";

double share(std::uint64_t done, std::uint64_t size) {
    return size == 0 ? 1 : std::min(1.0, static_cast<double>(done) / static_cast<double>(size));
}

class PlainSource final : public ByteSource {
public:
    PlainSource(std::FILE* file, std::uint64_t size, Location where)
        : m_file(file, [](std::FILE* open) { std::fclose(open); }), m_size(size), m_where(std::move(where)) {}

    Result<std::size_t> read(std::span<char> buffer) override {
        const std::size_t count = std::fread(buffer.data(), 1, buffer.size(), m_file.get());
        if (std::ferror(m_file.get()) != 0)
            return fail(m_where, "the file cannot be read: {}", std::strerror(errno));
        m_done += count;
        return count;
    }
    double fraction() const override { return share(m_done, m_size); }

private:
    std::unique_ptr<std::FILE, void (*)(std::FILE*)> m_file;
    std::uint64_t m_size;
    std::uint64_t m_done = 0;
    Location m_where;
};

class MemberSource final : public ByteSource {
public:
    MemberSource(Archive archive, zip_file_t* member, std::uint64_t size)
        : m_archive(std::move(archive)), m_member(member, zip_fclose), m_size(size) {}

    Result<std::size_t> read(std::span<char> buffer) override {
        const zip_int64_t count = m_cut ? 0 : zip_fread(m_member.get(), buffer.data(), buffer.size());
        m_cut = m_cut || count < 0;
        m_done += std::max<zip_int64_t>(count, 0);
        return std::max<zip_int64_t>(count, 0);
    }
    double fraction() const override { return share(m_done, m_size); }
    bool cutShort() const override { return m_cut; }

private:
    Archive m_archive;
    std::unique_ptr<zip_file_t, decltype(&zip_fclose)> m_member;
    std::uint64_t m_size;
    std::uint64_t m_done = 0;
    bool m_cut = false;
};

/// Gives `m_held` first, and then the rest. It lets us look at a source's start without seeking.
class HeldSource final : public ByteSource {
public:
    HeldSource(std::string held, SourcePtr rest) : m_held(std::move(held)), m_rest(std::move(rest)) {}

    Result<std::size_t> read(std::span<char> buffer) override {
        const std::size_t count = m_held.copy(buffer.data(), buffer.size(), m_given);
        m_given += count;
        return count == buffer.size() ? count : count + SS_TRY(m_rest->read(buffer.subspan(count)));
    }
    double fraction() const override { return m_rest->fraction(); }
    bool cutShort() const override { return m_rest->cutShort(); }

private:
    std::string m_held;
    std::size_t m_given = 0;
    SourcePtr m_rest;
};

class GzipSource final : public ByteSource {
public:
    explicit GzipSource(SourcePtr packed) : m_packed(std::move(packed)) {
        constexpr int kGzipWindow = 16 + MAX_WBITS;
        m_ended = inflateInit2(&m_stream, kGzipWindow) != Z_OK;
    }
    GzipSource(const GzipSource&) = delete;
    GzipSource& operator=(const GzipSource&) = delete;
    ~GzipSource() override { inflateEnd(&m_stream); }

    Result<std::size_t> read(std::span<char> buffer) override {
        m_stream.next_out = reinterpret_cast<Bytef*>(buffer.data());
        m_stream.avail_out = static_cast<uInt>(buffer.size());
        while (m_stream.avail_out > 0 && !m_ended) {
            if (m_stream.avail_in == 0) {
                m_stream.next_in = reinterpret_cast<Bytef*>(m_input.data());
                m_stream.avail_in = static_cast<uInt>(SS_TRY(m_packed->read(m_input)));
            }
            const int status = inflate(&m_stream, Z_NO_FLUSH);
            // `cat a.gz b.gz` is one gzip file, so another stream may follow.
            if (status == Z_STREAM_END)
                inflateReset(&m_stream);
            else if (status == Z_OK)
                continue;
            else
                m_ended = true;
            m_cut = m_ended && m_stream.total_out > 0;
        }
        return buffer.size() - m_stream.avail_out;
    }
    double fraction() const override { return m_packed->fraction(); }
    bool cutShort() const override { return m_cut || m_packed->cutShort(); }

private:
    SourcePtr m_packed;
    std::string m_input = std::string(kChunk, '\0');
    z_stream m_stream{};
    bool m_ended = false;
    bool m_cut = false;
};

/// Stops what unpacks to far more than real files do.
class BoundedSource final : public ByteSource {
public:
    BoundedSource(SourcePtr source, const TraceFile& file) : m_source(std::move(source)), m_where(file.where()) {
        std::error_code error;
        const std::uintmax_t stored = fs::file_size(file.path, error);
        m_left = error ? UINT64_MAX : limits::kUnpackedAtAnyRatio + stored * limits::kHighestPackingRatio;
    }

    Result<std::size_t> read(std::span<char> buffer) override {
        const std::size_t count = SS_TRY(m_source->read(buffer));
        if (count > m_left)
            return fail(m_where, "it unpacks to more than {} and {} times its size; if that is right, unpack it first",
                        formatBytes(limits::kUnpackedAtAnyRatio), limits::kHighestPackingRatio);
        m_left -= count;
        return count;
    }
    double fraction() const override { return m_source->fraction(); }
    bool cutShort() const override { return m_source->cutShort(); }

private:
    SourcePtr m_source;
    Location m_where;
    std::uint64_t m_left = 0;
};

Result<std::string> take(ByteSource& source, std::size_t limit) {
    std::string bytes;
    while (bytes.size() < limit) {
        const std::size_t had = bytes.size();
        const std::size_t wanted = std::min(limit - had, kChunk);
        bytes.resize(had + wanted);
        bytes.resize(had + SS_TRY(source.read({bytes.data() + had, wanted})));
        if (bytes.size() < had + wanted)
            break;
    }
    return bytes;
}

Result<Archive> openArchive(const fs::path& path) {
    int code = 0;
    Archive archive(zip_open(path.c_str(), ZIP_RDONLY, &code), zip_discard);
    if (!archive)
        return fail(Location{path.string()}, "the zip archive is damaged or cut short");
    return archive;
}

Result<SourcePtr> openStored(const TraceFile& file) {
    if (file.member.empty()) {
        std::FILE* open = std::fopen(file.path.c_str(), "rb");
        if (open == nullptr)
            return fail(file.where(), "the file cannot be opened: {}", std::strerror(errno));
        std::error_code error;
        return std::make_unique<PlainSource>(open, fs::file_size(file.path, error), file.where());
    }
    Archive archive = SS_TRY(openArchive(file.path));
    zip_stat_t stat{};
    zip_stat(archive.get(), file.member.c_str(), 0, &stat);
    zip_file_t* member = zip_fopen(archive.get(), file.member.c_str(), 0);
    if (member == nullptr)
        return fail(file.where(), "it cannot be unpacked: {}", zip_strerror(archive.get()));
    return std::make_unique<MemberSource>(std::move(archive), member, stat.size);
}

/// Pads each run of digits, so that names sort by number.
std::string sortKey(const TraceFile& file) {
    constexpr std::size_t kWidth = 20;
    const std::string name = file.where().file;
    std::string key;
    for (std::size_t at = 0; at < name.size();) {
        const std::size_t digits = std::min(name.find_first_not_of(kDigits, at), name.size()) - at;
        key.append(digits > 0 && digits < kWidth ? kWidth - digits : 0, '0');
        key.append(name, at, std::max<std::size_t>(digits, 1));
        at += std::max<std::size_t>(digits, 1);
    }
    return key;
}

Result<void> addFile(const fs::path& path, bool named, std::vector<TraceFile>& files) {
    const TraceFile file{.path = path, .named = named};
    if (SS_TRY(take(*SS_TRY(openStored(file)), 4)) != "PK\x03\x04") {
        files.push_back(file);
        return {};
    }
    const Archive archive = SS_TRY(openArchive(path));
    for (zip_int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
        const char* name = zip_get_name(archive.get(), index, 0);
        const TraceFile member{.path = path, .member = name == nullptr ? "/" : name};
        if (!member.member.ends_with('/') && !member.name().starts_with('.'))
            files.push_back(member);
    }
    return {};
}

Result<void> addFolder(const fs::path& folder, int depth, std::vector<TraceFile>& files) {
    std::error_code error;
    for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
         entry.increment(error)) {
        std::error_code ignored;
        if (entry->path().filename().string().starts_with('.'))
            continue;
        // What cannot be read is passed over here: a folder holds much that is not ours.
        if (entry->is_regular_file(ignored))
            std::ignore = addFile(entry->path(), false, files);
        else if (depth > 0 && entry->is_directory(ignored))
            std::ignore = addFolder(entry->path(), depth - 1, files);
    }
    if (error)
        return fail(Location{folder.string()}, "the folder cannot be read: {}", error.message());
    return {};
}

} // namespace

std::string TraceFile::name() const {
    return (member.empty() ? path : fs::path(member)).filename().string();
}

Location TraceFile::where() const {
    return {member.empty() ? path.string() : path.string() + "/" + member};
}

std::optional<Rank> TraceFile::rankInName() const {
    constexpr std::size_t kMostDigits = 6;
    const std::string text = lowerCase(name());
    const auto numberAt = [&](std::size_t start) -> std::optional<Rank> {
        const std::size_t end = std::min(text.find_first_not_of(kDigits, start), text.size());
        if (start >= end || end - start > kMostDigits)
            return std::nullopt;
        return static_cast<Rank>(std::stoi(text.substr(start, end - start)));
    };
    for (const std::string_view word : {"rank", "workerlog", "worker"})
        if (const std::size_t at = text.rfind(word); at != std::string::npos)
            if (const auto rank = numberAt(text.find_first_not_of("-_.", at + word.size())))
                return rank;
    for (const std::size_t end : {text.size(), text.find('.')})
        if (end != std::string::npos && end > 0)
            if (const auto rank = numberAt(text.find_last_not_of(kDigits, end - 1) + 1);
                rank && kDigits.find(text[end - 1]) != std::string::npos)
                return rank;
    return std::nullopt;
}

Result<SourcePtr> openSource(const TraceFile& file) {
    SourcePtr source = SS_TRY(openStored(file));
    std::string start = SS_TRY(take(*source, 3));
    if (start.starts_with("\x1f\x8b")) {
        source = std::make_unique<GzipSource>(std::make_unique<HeldSource>(start, std::move(source)));
        start = SS_TRY(take(*source, 3));
    }
    source = std::make_unique<BoundedSource>(std::move(source), file);
    if (start == "\xef\xbb\xbf")
        start.clear();
    else if (start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff"))
        start = decodeText(start + SS_TRY(take(*source, std::string::npos)));
    return std::make_unique<HeldSource>(std::move(start), std::move(source));
}

Result<std::string> readUnpacked(const TraceFile& file, std::size_t limit) {
    return take(*SS_TRY(openSource(file)), limit);
}

Result<std::vector<TraceFile>> listTraceFiles(std::span<const fs::path> paths, int depth) {
    std::vector<TraceFile> files;
    for (const fs::path& path : paths) {
        const auto first = std::ssize(files);
        std::error_code error;
        SS_TRY(fs::is_directory(path, error) ? addFolder(path, depth, files) : addFile(path, true, files));
        std::ranges::sort(files.begin() + first, files.end(), {}, sortKey);
    }
    return files;
}

} // namespace shardscope
