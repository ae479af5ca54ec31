#include "io/files.h"

#include "base/text.h"
#include "base/units.h"
#include "io/file_content.h"
#include "io/limits.h"

#include <iconv.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <optional>

namespace shardscope {
namespace {

namespace fs = std::filesystem;
using FileHandle = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

std::string lastSystemError() {
    return lowerCase(std::generic_category().message(errno));
}

Result<std::string> readStart(const fs::path& file, std::size_t limit) {
    const Location where{file.string()};
    std::error_code error;
    const fs::file_status status = fs::status(file, error);
    if (status.type() == fs::file_type::not_found)
        return fail(where, "there is no such file");
    if (fs::is_directory(status))
        return fail(where, "this is a folder, where a file is needed");
    if (!error && !fs::is_regular_file(status))
        return fail(where, "this is a pipe or a device; save its content to a file first");

    const FileHandle in(std::fopen(file.c_str(), "rb"), &std::fclose);
    if (!in)
        return fail(where, "the file cannot be read: {}", lastSystemError());
    const std::uintmax_t size = fs::file_size(file, error);
    if (!error && std::min<std::uintmax_t>(size, limit) > limits::kLargestWholeFile)
        return fail(where, "the file has {}, past the limit of {} for one that is read whole",
                    formatBytes(static_cast<Bytes>(size)), formatBytes(limits::kLargestWholeFile));
    std::string bytes(error ? 0 : std::min<std::uintmax_t>(size, limit), '\0');
    bytes.resize(std::fread(bytes.data(), 1, bytes.size(), in.get()));
    if (std::ferror(in.get()) != 0)
        return fail(where, "the file cannot be read: {}", lastSystemError());
    return bytes;
}

void appendUtf8(std::string& out, std::uint32_t code) {
    const int trailing = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
    const std::uint32_t lead = trailing == 0 ? 0 : 0xFF80U >> trailing;
    out += static_cast<char>(lead | code >> (6 * trailing));
    for (int i = trailing - 1; i >= 0; --i)
        out += static_cast<char>(0x80 | (code >> (6 * i) & 0x3F));
}

std::string fromUtf16(std::string_view bytes, bool bigEndian) {
    const auto unit = [&](std::size_t at) -> std::uint32_t {
        const auto first = static_cast<unsigned char>(bytes[at]), second = static_cast<unsigned char>(bytes[at + 1]);
        return bigEndian ? first << 8 | second : second << 8 | first;
    };
    std::string out;
    for (std::size_t at = 0; at + 1 < bytes.size(); at += 2) {
        std::uint32_t code = unit(at);
        if (code >> 10 == 0x36 && at + 3 < bytes.size() && unit(at + 2) >> 10 == 0x37) {
            at += 2;
            code = 0x10000 + ((code & 0x3FF) << 10 | (unit(at) & 0x3FF));
        }
        appendUtf8(out, code >> 11 == 0x1B ? 0xFFFD : code);
    }
    return out;
}

/// Without a mark, UTF-16 shows by its first characters: each is a zero byte beside one that is not.
bool startsAsUtf16(std::string_view bytes, std::size_t zeroAt) {
    constexpr std::size_t kEnough = 4;
    for (std::size_t at = 0; at < kEnough; at += 2)
        if (bytes.size() < kEnough || bytes[at + zeroAt] != 0 || bytes[at + 1 - zeroAt] == 0)
            return false;
    return true;
}

/// The length of the valid UTF-8 character that `text` starts with, or 0.
std::size_t characterLength(std::string_view text) {
    const auto lead = static_cast<unsigned char>(text[0]);
    const std::size_t length = lead < 0x80 ? 1 : lead < 0xC2 ? 0 : lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    if (length <= 1 || length > text.size() || lead > 0xF4)
        return length == 1 ? 1 : 0;
    std::uint32_t code = lead & (0x7FU >> length);
    for (std::size_t i = 1; i < length; ++i) {
        if ((text[i] & 0xC0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3F);
    }
    const bool overlong = (length == 3 && code < 0x800) || (length == 4 && code < 0x10000);
    return overlong || code >> 11 == 0x1B || code > 0x10FFFF ? 0 : length;
}

bool isUtf8(std::string_view text) {
    const char* const end = text.data() + text.size();
    for (const char* at = text.data(); at != end;) {
        const std::size_t length = (*at & 0x80) == 0 ? 1 : characterLength({at, end});
        if (length == 0)
            return false;
        at += length;
    }
    return true;
}

std::optional<std::string> convertFrom(const char* encoding, std::string_view bytes) {
    iconv_t converter = iconv_open("UTF-8", encoding);
    if (reinterpret_cast<std::intptr_t>(converter) == -1)
        return std::nullopt;
    std::string in(bytes), out(bytes.size() * 3, '\0');
    char *from = in.data(), *to = out.data();
    std::size_t unread = in.size(), room = out.size();
    iconv(converter, &from, &unread, &to, &room);
    iconv_close(converter);
    out.resize(out.size() - room);
    return unread == 0 ? std::optional(out) : std::nullopt;
}

/// Common Chinese characters are two high bytes in GBK, whereas accents in Western text mostly stand alone.
bool highBytesArePaired(std::string_view bytes) {
    for (std::size_t at = 0; at < bytes.size(); ++at)
        if ((bytes[at] & 0x80) != 0 && (++at == bytes.size() || (bytes[at] & 0x80) == 0))
            return false;
    return true;
}

std::string withUnixLineEnds(std::string text) {
    if (text.find('\r') == std::string::npos)
        return text;
    std::size_t kept = 0;
    for (std::size_t at = 0; at < text.size(); ++at) {
        char c = text[at];
        if (c == '\r') {
            // "\r\r\n", which converting a file twice leaves, is one line end.
            const std::size_t next = text.compare(at, 3, "\r\r\n") == 0 ? at + 2 : at + 1;
            at = next < text.size() && text[next] == '\n' ? next : at;
            c = '\n';
        }
        text[kept++] = c;
    }
    text.resize(kept);
    return text;
}

/// Text copied whole from Markdown. The fence's lines stay, blank, so that line numbers hold.
std::string withoutFence(std::string text) {
    const std::string_view body = trimmed(text);
    if (!body.starts_with("```") || !body.ends_with("\n```"))
        return text;
    const std::size_t open = text.find("```");
    text.erase(text.rfind("```"));
    return text.erase(open, text.find('\n', open) - open);
}

} // namespace

Result<std::string> readFile(const fs::path& file) {
    return readStart(file, std::string::npos);
}

Result<std::string> readContent(const fs::path& file, std::size_t limit) {
    std::string bytes = SS_TRY(readStart(file, limit));
    SS_TRY(checkHasContent(bytes, file.string()));
    return bytes;
}

Result<void> checkHasContent(std::string_view bytes, const std::string& name) {
    constexpr std::size_t kLargestPointer = 1024;
    if (bytes.size() > kLargestPointer)
        return {};
    const std::string text = decodeText(bytes);
    if (trimmed(text).empty())
        return fail(Location{name}, "the file is empty");
    if (text.starts_with("version https://git-lfs."))
        return fail(Location{name}, "this is only a Git LFS pointer; run 'git lfs pull' to fetch the file itself");
    return {};
}

std::string asUtf8(std::string_view bytes) {
    if (isUtf8(bytes))
        return std::string(bytes);
    if (highBytesArePaired(bytes))
        if (auto text = convertFrom("GBK", bytes))
            return *text;
    std::string out;
    while (!bytes.empty()) {
        const std::size_t length = characterLength(bytes);
        const auto stray = static_cast<unsigned char>(bytes[0]);
        if (length > 0)
            out += bytes.substr(0, length);
        else if (stray >= 0xA0) // as in Latin-1
            appendUtf8(out, stray);
        else
            out += convertFrom("CP1252", bytes.substr(0, 1)).value_or("\uFFFD");
        bytes.remove_prefix(std::max<std::size_t>(length, 1));
    }
    return out;
}

std::string decodeText(std::string_view bytes) {
    if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF"))
        return withUnixLineEnds(fromUtf16(bytes.substr(2), bytes[0] == '\xFE'));
    if (startsAsUtf16(bytes, 0) || startsAsUtf16(bytes, 1))
        return withUnixLineEnds(fromUtf16(bytes, bytes[0] == 0));
    while (bytes.starts_with("\xEF\xBB\xBF"))
        bytes.remove_prefix(3);
    return withoutFence(withUnixLineEnds(asUtf8(bytes)));
}

Location locate(std::string_view text, std::size_t offset, const std::string& name) {
    const std::string_view before = text.substr(0, offset);
    const std::size_t lineStart = before.rfind('\n') + 1;
    return {name, static_cast<int>(std::ranges::count(before, '\n')) + 1,
            static_cast<int>(before.size() - lineStart) + 1};
}

Result<void> writeFile(const fs::path& file, std::string_view bytes) {
    const Location where{file.string()};
    std::error_code error;
    // Through a link, the file that it points to is replaced.
    const fs::path resolved = fs::weakly_canonical(file, error);
    const fs::path target = error ? file : resolved;
    const fs::file_status earlier = fs::status(target, error);
    if (fs::exists(earlier) && !fs::is_regular_file(earlier))
        return fail(where, "this is {}, so no file can be written in its place",
                    fs::is_directory(earlier) ? "a folder" : "a pipe or a device");
    if (target.has_parent_path() && !fs::create_directories(target.parent_path(), error) && error)
        return fail(where, "its folder cannot be made: {}", lowerCase(error.message()));

    fs::path draft;
    FileHandle out(nullptr, &std::fclose);
    for (int attempt = 0; !out; ++attempt) {
        draft = target.parent_path() / fmt::format(".shardscope-{}-{}.part", getpid(), attempt);
        out.reset(std::fopen(draft.c_str(), "wbx"));
        if (!out && errno != EEXIST)
            return fail(where, "the file cannot be written: {}", lastSystemError());
    }
    if (fs::exists(earlier))
        fs::permissions(draft, earlier.permissions(), error);
    const bool written = (bytes.empty() || std::fwrite(bytes.data(), 1, bytes.size(), out.get()) == bytes.size()) &&
                         std::fflush(out.get()) == 0 && fsync(fileno(out.get())) == 0 &&
                         std::rename(draft.c_str(), target.c_str()) == 0;
    if (written)
        return {};
    const std::string cause = lastSystemError();
    fs::remove(draft, error);
    return fail(where, "the file cannot be written: {}", cause);
}

} // namespace shardscope
