#include "io/ps_data.h"

#include "base/text.h"
#include "base/units.h"
#include "io/file_content.h"
#include "io/ps_data_cells.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

namespace shardscope {
namespace {

constexpr std::size_t kCriteoDense = 13, kCriteoSparse = 26;

/// Short enough to quote, and valid text.
std::string quotable(std::string_view word) {
    constexpr std::size_t kLongest = 40;
    std::string text = asUtf8(word.substr(0, kLongest)) + (word.size() > kLongest ? "…" : "");
    std::erase_if(text, [](char c) { return c >= 0 && c < ' '; });
    return text;
}

/// FNV-1a of the column and the text. Paddle's example readers use Python's `hash`, which changes with each process.
std::uint64_t hashCategory(std::size_t column, std::string_view text) {
    constexpr std::uint64_t kPrime = 0x100000001B3;
    std::uint64_t hash = (0xCBF29CE484222325 ^ column) * kPrime;
    for (const char letter : text)
        hash = (hash ^ static_cast<unsigned char>(letter)) * kPrime;
    return hash;
}

} // namespace

const std::vector<std::string>& dataFormatNames() {
    static const std::vector<std::string> names = {"counted", "slot:value", "value:slot", "criteo", "columns"};
    return names;
}

std::string_view takeWord(std::string_view& text) {
    const char* at = text.data();
    const char* const end = at + text.size();
    while (at != end && (*at == ' ' || *at == '\t'))
        ++at;
    const char* const start = at;
    while (at != end && *at != ' ' && *at != '\t')
        ++at;
    text = {at, end};
    return {start, at};
}

std::optional<std::uint64_t> parseKey(std::string_view word) {
    std::uint64_t key = 0;
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), key);
    return error == std::errc() && end == word.data() + word.size() ? std::optional(key) : std::nullopt;
}

SampleReader::SampleReader(std::vector<std::filesystem::path> files, DataLayout layout)
    : m_files(std::move(files)), m_layout(std::move(layout)), m_sample(m_layout.slotList.size()) {
    for (std::size_t slot = 0; slot < m_layout.slotList.size(); ++slot)
        m_slotByName.emplace(m_layout.slotList[slot].name, slot);
}

double SampleReader::fraction() const {
    return m_lines ? (static_cast<double>(fileIndex()) + m_lines->fraction()) / static_cast<double>(m_files.size()) : 0;
}

Result<bool> SampleReader::next() {
    for (;;) {
        const std::optional<std::string_view> line = m_lines ? SS_TRY(m_lines->next()) : std::nullopt;
        if (!line) {
            if (m_nextFile == m_files.size())
                return false;
            m_lines = SS_TRY(LineReader::open(m_files[m_nextFile++]));
            m_headingsLeft = kMostHeadings;
            continue;
        }
        if (isEmptyRow(*line))
            continue;
        if (m_headingsLeft > 0 && isHeading(*line)) {
            --m_headingsLeft;
            SS_TRY(checkHeader(*line));
            continue;
        }
        m_headingsLeft = 0;
        for (SlotValues& values : m_sample) {
            values.ids.clear();
            values.reals.clear();
        }
        const DataFormat format = m_layout.format;
        SS_TRY(format == DataFormat::Counted   ? parseCounted(*line)
               : format == DataFormat::Criteo  ? parseCriteo(*line)
               : format == DataFormat::Columns ? parseColumns(*line)
                                               : parsePairs(*line));
        return true;
    }
}

Failure SampleReader::failIn(std::size_t slot, const std::string& cause) const {
    return fail(where(), "slot '{}': {}", m_layout.slotList[slot].name, cause);
}

Failure SampleReader::failOnValue(std::size_t slot, std::string_view word, std::string_view wanted) const {
    const std::string_view how = howItWasRespelt(word);
    Error error =
        failIn(slot, fmt::format("'{}' is not {}{}{}", quotable(word), wanted, how.empty() ? "" : ": ", how)).value();
    if (!how.empty())
        error.code = kRespeltNumber;
    return Failure(std::move(error));
}

/// A later file with its columns in another order would be read into the wrong slots.
Result<void> SampleReader::checkHeader(std::string_view line) const {
    if (!m_layout.hasHeader)
        return {};
    const std::vector<std::string> names = namesInHeader(line, m_layout.separator, m_layout.slotList.size());
    for (std::size_t slot = 0; fileIndex() > 0 && slot < std::min(names.size(), m_layout.slotList.size()); ++slot)
        if (lowerCase(names[slot]) != lowerCase(m_layout.slotList[slot].name))
            return failIn(slot, fmt::format("this file's header has '{}' in its place", quotable(names[slot])));
    return {};
}

Result<void> SampleReader::add(std::size_t slot, std::string_view word) {
    if (m_layout.slotList[slot].unread)
        return {};
    if (m_layout.slotList[slot].role == SlotRole::Dense) {
        const std::optional<double> real = parseReal(word);
        if (!real)
            return failOnValue(slot, word, "a number");
        m_sample[slot].reals.push_back(*real);
        return {};
    }
    std::optional<std::uint64_t> key = parseKey(word);
    // A column with a gap is saved as floats, which hold 15 digits exactly.
    if (constexpr std::size_t kLongestExact = 15 + 2; !key && word.ends_with(".0") && word.size() <= kLongestExact)
        key = parseKey(word.substr(0, word.size() - 2));
    if (!key)
        return failOnValue(slot, word, "an id");
    m_sample[slot].ids.push_back(*key);
    return {};
}

Result<void> SampleReader::parseCounted(std::string_view line) {
    for (std::size_t slot = 0; slot < m_layout.slotList.size(); ++slot) {
        const std::string_view first = takeWord(line);
        if (first.empty())
            return failIn(slot, "the line ends before it");
        const std::uint64_t count = parseKey(first).value_or(0);
        if (count == 0)
            return failIn(slot, fmt::format("its count is '{}', but must be at least 1", quotable(first)));
        for (std::uint64_t read = 0; read < count; ++read) {
            const std::string_view word = takeWord(line);
            if (word.empty())
                return failIn(slot, fmt::format("its count is '{}', but the line ends after {}", count,
                                                formatCount(static_cast<std::int64_t>(read), "value")));
            SS_TRY(add(slot, word));
        }
    }
    if (!takeWord(line).empty())
        return fail(where(), "the line goes on after its last slot, '{}'", m_layout.slotList.back().name);
    return {};
}

Result<void> SampleReader::parsePairs(std::string_view line) {
    const bool slotFirst = m_layout.format == DataFormat::SlotValue;
    std::size_t slot = m_layout.slotList.size();
    for (std::string_view word = takeWord(line); !word.empty(); word = takeWord(line)) {
        const std::size_t colon = slotFirst ? word.rfind(':') : word.find(':');
        const bool known = slot < m_layout.slotList.size();
        if (colon == std::string_view::npos || (slotFirst ? colon == 0 : colon + 1 == word.size()))
            return fail(where(), "'{}'{} is not {}", quotable(word),
                        known ? fmt::format(", after slot '{}',", m_layout.slotList[slot].name) : "",
                        dataFormatNames()[static_cast<std::size_t>(m_layout.format)]);
        const std::string_view name = slotFirst ? word.substr(0, colon) : word.substr(colon + 1);
        const std::string_view value = slotFirst ? word.substr(colon + 1) : word.substr(0, colon);
        if (!known || m_layout.slotList[slot].name != name) {
            const auto found = m_slotByName.find(absl::string_view(name.data(), name.size()));
            slot = found != m_slotByName.end() ? found->second : m_layout.slotList.size();
        }
        if (slot == m_layout.slotList.size()) {
            constexpr std::size_t kMostSlots = 1 << 16;
            if (slot == kMostSlots)
                return fail(where(), "there are more than {} slots; are slot and value the other way round?",
                            formatCount(kMostSlots));
            const bool dense = !parseKey(value) && parseReal(value) && !isScientificId(value);
            m_layout.slotList.push_back({std::string(name), dense ? SlotRole::Dense : SlotRole::Ids});
            m_slotByName.emplace(std::string(name), slot);
            m_sample.emplace_back();
        }
        SS_TRY(add(slot, value));
    }
    return {};
}

Result<void> SampleReader::parseCriteo(std::string_view line) {
    // Paddle's Criteo examples scale each integer by this range, whose low end is 0 but for the second's -3.
    static constexpr std::array<double, kCriteoDense> kRanges = {20, 603, 100, 50, 64000, 500, 100,
                                                                 50, 500, 10,  10, 10,    50};
    std::vector<std::string_view> fields = cellsOf(line, m_layout.separator);
    constexpr std::size_t kFields = 1 + kCriteoDense + kCriteoSparse;
    while (fields.size() > kFields && fields.back().empty())
        fields.pop_back();
    if (fields.size() != kFields)
        return failIn(
            fields.size() <= kCriteoDense ? 1 : std::min(fields.size() - kCriteoDense + 1, kCriteoSparse + 1),
            fmt::format("the line has {}, where Criteo has {}", formatCount(std::ssize(fields), "field"), kFields));
    SS_TRY(add(0, fields[0]));
    for (std::size_t column = 0; column < kCriteoDense; ++column) {
        const std::string_view field = fields[1 + column];
        SS_TRY(add(1, field.empty() ? "0" : field));
        if (!field.empty())
            m_sample[1].reals.back() = (m_sample[1].reals.back() + (column == 1 ? 3 : 0)) / kRanges[column];
    }
    for (std::size_t column = 0; column < kCriteoSparse; ++column) {
        const std::string_view field = fields[1 + kCriteoDense + column];
        if (field.find_first_not_of("0123456789abcdefABCDEF") != std::string_view::npos)
            return failOnValue(2 + column, field, "hexadecimal");
        m_sample[2 + column].ids.push_back(hashCategory(column, field) % m_layout.hashSize);
    }
    return {};
}

Result<void> SampleReader::parseColumns(std::string_view line) {
    const std::vector<std::string_view> fields = cellsOf(line, m_layout.separator);
    if (fields.size() < m_layout.slotList.size())
        return failIn(fields.size(), "the line ends before it");
    for (std::size_t slot = 0; slot < fields.size(); ++slot) {
        std::string_view field = fields[slot];
        if (field.empty())
            continue;
        if (slot >= m_layout.slotList.size())
            return fail(where(), "the line goes on after its last slot, '{}'", m_layout.slotList.back().name);
        for (std::string_view word = takeValue(field); !word.empty(); word = takeValue(field))
            SS_TRY(add(slot, word));
    }
    return {};
}

} // namespace shardscope
