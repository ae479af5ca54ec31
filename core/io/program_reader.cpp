#include "io/program_reader.h"

#include "base/text.h"
#include "io/file_content.h"
#include "io/listing_text.h"
#include "io/program_formats.h"

#include <algorithm>

namespace shardscope {
namespace {

using formats::contains;

/// Field 1 with its length, and in that the index 0 of the first block.
bool startsAsDescBinary(std::string_view bytes) {
    std::size_t at = 1;
    while (at < bytes.size() && at < 5 && (bytes[at] & 0x80) != 0)
        ++at;
    return bytes.starts_with('\n') && at < bytes.size() && bytes.substr(at + 1).starts_with({"\x08\x00", 2});
}

std::string_view withoutLeadingComments(std::string_view text) {
    for (text = trimmed(text); text.starts_with('#');)
        text = trimmed(text.substr(std::min(text.find('\n'), text.size())));
    return text;
}

/// The first line is `name = op(` with a shape, and nothing marks the text as Python.
bool startsAsSketch(std::string_view text) {
    const std::size_t open = text.find('('), equals = text.find('=');
    const auto isPlain = [](char c) {
        return std::isalnum(static_cast<unsigned char>(c)) != 0 || (c & 0x80) != 0 || contains("_.@=, \t", {&c, 1});
    };
    return open != std::string_view::npos && equals < open && std::ranges::all_of(text.substr(0, open), isPlain) &&
           trimmed(text.substr(open + 1)).find_first_of("[(") < trimmed(text.substr(open + 1)).find(')') &&
           !contains(text, "\nimport ") && !contains(text, "\ndef ");
}

/// Whether a line ends as a listing's first does. Prose that only mentions that line goes on after it.
bool opensBlock(std::string_view text) {
    constexpr std::string_view kMark = "{ // block";
    for (auto at = text.find(kMark); at != std::string_view::npos; at = text.find(kMark, at + 1)) {
        const std::string_view rest = text.substr(at + kMark.size());
        if (rest.starts_with("_idx:") || parseInteger(rest.substr(0, rest.find_first_of("\r\n\x1b"))))
            return true;
    }
    return false;
}

} // namespace

std::optional<ProgramFormat> formats::detectFormat(std::string_view bytes) {
    // A listing may stand far down in a log.
    constexpr std::size_t kSearched = 1 << 20;
    if (startsAsDescBinary(bytes))
        return ProgramFormat::DescBinary;
    const std::string decoded = plainText(decodeText(bytes.substr(0, kSearched)));
    const std::string_view text = withoutLeadingComments(decoded);
    if (text.starts_with('{') && trimmed(text.substr(1)).starts_with('"')) {
        const bool pir = contains(text, "\"base_code\"") || (contains(text, "\"regions\"") && contains(text, "\"#\""));
        return pir ? std::optional(ProgramFormat::PirJson) : std::nullopt;
    }
    if (text.starts_with("blocks") && contains(text.substr(0, 12), "{"))
        return ProgramFormat::DescText;
    if (opensBlock(text))
        return ProgramFormat::DescPrinted;
    for (const std::string_view op : {") = \"pd_op.", ") = \"builtin.", ") = pd_op.", ") = builtin.", "^kw:"})
        if (contains(text, op))
            return ProgramFormat::PirPrinted;
    return startsAsSketch(text) ? std::optional(ProgramFormat::Sketch) : std::nullopt;
}

Result<Program> parseProgram(std::string_view bytes, const std::string& name) {
    SS_TRY(checkHasContent(bytes, name));
    const auto parse = [&]() -> Result<Program> {
        switch (formats::detectFormat(bytes).value_or(ProgramFormat::Built)) {
        case ProgramFormat::DescBinary:
            return formats::parseDescBinary(bytes, name);
        case ProgramFormat::DescText:
            return formats::parseDescText(formats::withoutColours(decodeText(bytes)), name);
        case ProgramFormat::DescPrinted:
            return formats::parseDescListing(decodeText(bytes), name);
        case ProgramFormat::PirJson:
            return formats::parsePirJson(decodeText(bytes), name);
        case ProgramFormat::PirPrinted:
            return formats::parsePirListing(decodeText(bytes), name);
        case ProgramFormat::Sketch:
            return parseSketch(decodeText(bytes), {name, 1});
        case ProgramFormat::Built:
            break;
        }
        return fail(Location{name},
                    "this is not a program: its start is that of no ProgramDesc (binary, text or printed), "
                    "PIR (JSON or printed) or sketch");
    };
    Program program = SS_TRY(parse());
    SS_TRY(formats::validate(program));
    return program;
}

Result<Program> readProgram(const std::filesystem::path& file) {
    const std::string bytes = SS_TRY(readFile(file));
    return parseProgram(bytes, file.string());
}

Result<Program> readProgram(const ProgramSource& source) {
    std::error_code ignored;
    for (const std::filesystem::path& file : {source.file, source.sources})
        if (!file.empty() && !source.where.file.empty() && !std::filesystem::exists(file, ignored))
            return fail(source.where, "there is no file '{}'", file.string());
    Program program = SS_TRY(source.file.empty() ? parseSketch(source.sketch, source.where) : readProgram(source.file));
    if (!source.sources.empty()) {
        const std::string json = SS_TRY(readContent(source.sources));
        SS_TRY(formats::applySources(program, decodeText(json), source.sources.string()));
    }
    return program;
}

} // namespace shardscope
