// ProgramDesc as binary and as text proto.

#include "framework.pb.h"
#include "io/file_content.h"
#include "io/program_formats.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>
#include <google/protobuf/wire_format_lite.h>

#include <algorithm>
#include <limits>

namespace shardscope::formats {
namespace {

namespace pb = google::protobuf;
using Integers = std::vector<std::int64_t>;

std::vector<std::string> texts(const pb::RepeatedPtrField<std::string>& field) {
    std::vector<std::string> out;
    out.reserve(field.size());
    for (const std::string& text : field)
        out.push_back(asUtf8(text));
    return out;
}

AttributeValue scalarValue(const desc::Scalar& scalar) {
    switch (scalar.type()) {
    case desc::Scalar::BOOLEAN:
        return scalar.b();
    case desc::Scalar::LONG:
        return scalar.i();
    case desc::Scalar::FLOAT64:
        return scalar.r();
    case desc::Scalar::COMPLEX128:
        return std::vector{scalar.c().r(), scalar.c().i()};
    }
    return {};
}

AttributeValue scalarsValue(const pb::RepeatedPtrField<desc::Scalar>& scalars) {
    std::vector<AttributeValue> items;
    for (const desc::Scalar& scalar : scalars)
        items.push_back(scalarValue(scalar));
    return listOf(items);
}

AttributeValue valueOf(const desc::Attr& attr) {
    switch (attr.type()) {
    case desc::INT:
        return std::int64_t{attr.i()};
    case desc::LONG:
        return attr.l();
    case desc::BLOCK:
        return std::int64_t{attr.block_idx()};
    case desc::BOOLEAN:
        return attr.b();
    case desc::FLOAT:
        return widened(attr.f());
    case desc::FLOAT64:
        return attr.float64();
    case desc::STRING:
        return asUtf8(attr.s());
    case desc::VAR:
        return asUtf8(attr.var_name());
    case desc::INTS:
        return Integers(attr.ints().begin(), attr.ints().end());
    case desc::LONGS:
        return Integers(attr.longs().begin(), attr.longs().end());
    case desc::BOOLEANS:
        return Integers(attr.bools().begin(), attr.bools().end());
    case desc::BLOCKS:
        return Integers(attr.blocks_idx().begin(), attr.blocks_idx().end());
    case desc::FLOATS: {
        std::vector<double> reals(attr.floats_size());
        std::ranges::transform(attr.floats(), reals.begin(), widened);
        return reals;
    }
    case desc::FLOAT64S:
        return std::vector<double>(attr.float64s().begin(), attr.float64s().end());
    case desc::STRINGS:
        return texts(attr.strings());
    case desc::VARS:
        return texts(attr.vars_name());
    case desc::SCALAR:
        return scalarValue(attr.scalar());
    case desc::SCALARS:
        return scalarsValue(attr.scalars());
    }
    return {};
}

/// A tensor without dims is a scalar since Paddle 2.5, and before that one whose shape was never set. Many files state
/// no version, but those that lack `stop_gradient` are certainly older.
bool hasScalars(const desc::Program& message) {
    constexpr std::int64_t kFirstWithScalars = 2'005'000;
    if (message.version().version() > 0)
        return message.version().version() >= kFirstWithScalars;
    return std::ranges::any_of(message.blocks(0).vars(), &desc::Var::has_stop_gradient);
}

Variable variableOf(const desc::Var& var, bool scalars) {
    const desc::VarType& type = var.type();
    Variable variable{.name = asUtf8(var.name()),
                      .kind = VarKind::Other,
                      .persistable = var.persistable(),
                      .parameter = var.is_parameter(),
                      .stopGradient = var.stop_gradient(),
                      .feed = var.need_check_feed(),
                      .descType = type.has_type() ? type.type() : -1};
    const desc::VarType::LodTensor* holder = type.has_dense_tensor() ? &type.dense_tensor() : &type.lod_tensor();
    if (type.type() == desc::VarType::LOD_TENSOR) {
        variable.kind = VarKind::Dense;
    } else if (type.type() == desc::VarType::SELECTED_ROWS) {
        variable.kind = VarKind::SelectedRows;
    } else if (type.type() == desc::VarType::LOD_TENSOR_ARRAY) {
        variable.kind = VarKind::Array;
        holder = &type.tensor_array();
    } else if (type.type() == desc::VarType::READER) {
        variable.kind = VarKind::Reader;
    }

    const bool rows = variable.kind == VarKind::SelectedRows && type.has_selected_rows();
    const desc::VarType::Tensor& tensor = rows ? type.selected_rows() : holder->tensor();
    variable.lodLevel = holder->has_legacy_lod_level() ? holder->legacy_lod_level() : holder->lod_level();
    if (tensor.has_data_type())
        variable.dtype = dtypeFromDescCode(tensor.data_type());
    if (tensor.dims_size() > 0 || (scalars && tensor.has_data_type() && variable.kind == VarKind::Dense))
        variable.shape = Shape(tensor.dims().begin(), tensor.dims().end());
    return variable;
}

Op opOf(const desc::Op& message, Program& program) {
    Op op{.type = asUtf8(message.type())};
    for (const desc::Slot& slot : message.inputs())
        op.inputs.push_back(descSlot(program, asUtf8(slot.parameter()), texts(slot.arguments())));
    for (const desc::Slot& slot : message.outputs())
        op.outputs.push_back(descSlot(program, asUtf8(slot.parameter()), texts(slot.arguments())));
    for (const desc::Attr& attr : message.attrs()) {
        if (attr.name() == "op_callstack") {
            setCallStack(op, std::vector<std::string_view>(attr.strings().begin(), attr.strings().end()));
            continue;
        }
        if (attr.type() == desc::BLOCK)
            op.blocks.push_back(attr.block_idx());
        else if (attr.type() == desc::BLOCKS)
            op.blocks.insert(op.blocks.end(), attr.blocks_idx().begin(), attr.blocks_idx().end());
        // A type that is newer than our schema reads as unset.
        op.attributes.append(attr.has_type() ? Attribute{asUtf8(attr.name()), valueOf(attr), attr.type()}
                                             : Attribute{asUtf8(attr.name()), {}});
    }
    completeDescOp(program, op);
    return op;
}

Result<Program> programOf(const desc::Program& message, ProgramFormat format, const std::string& name) {
    if (message.blocks_size() == 0)
        return fail(Location{name}, "the program has no blocks");
    Program program;
    program.format = format;
    program.file = name;
    if (message.has_version() || message.has_early_version())
        program.version = (message.has_version() ? message.version() : message.early_version()).version();
    program.blocks.resize(message.blocks_size());

    const bool scalars = hasScalars(message);
    for (int index = 0; index < message.blocks_size(); ++index) {
        const desc::Block& block = message.blocks(index);
        if (block.has_idx() && block.idx() != index)
            return fail(Location{name}, "block {} calls itself block {}", index, block.idx());
        program.blocks[index].parent = index == 0 ? -1 : block.parent_idx();
        program.blocks[index].forward = index == 0 ? -1 : block.forward_block_idx();
        for (const desc::Var& var : block.vars())
            declare(program, variableOf(var, scalars), index);
    }
    for (int index = 0; index < message.blocks_size(); ++index) {
        std::vector<Op>& ops = program.blocks[index].ops;
        ops.reserve(message.blocks(index).ops_size());
        for (const desc::Op& op : message.blocks(index).ops()) {
            if (op.type().empty())
                return fail(Location{name}, "op {} of block {} has no type", ops.size(), index);
            ops.push_back(opOf(op, program));
        }
    }
    return program;
}

/// Protobuf says only that parsing failed. This finds the innermost field that is not well formed.
std::optional<std::int64_t> firstDamage(std::string_view bytes, const pb::Descriptor& type) {
    using Wire = pb::internal::WireFormatLite;
    pb::io::CodedInputStream in(reinterpret_cast<const std::uint8_t*>(bytes.data()), static_cast<int>(bytes.size()));
    while (in.CurrentPosition() < std::ssize(bytes)) {
        const int start = in.CurrentPosition();
        const std::uint32_t tag = in.ReadTag();
        const pb::FieldDescriptor* field = type.FindFieldByNumber(Wire::GetTagFieldNumber(tag));
        if (field == nullptr || field->message_type() == nullptr ||
            Wire::GetTagWireType(tag) != Wire::WIRETYPE_LENGTH_DELIMITED) {
            if (tag == 0 || !Wire::SkipField(&in, tag))
                return start;
            continue;
        }
        int length = 0;
        if (!in.ReadVarintSizeAsInt(&length))
            return start;
        const int body = in.CurrentPosition();
        if (!in.Skip(length))
            return start;
        if (const auto inner = firstDamage(bytes.substr(body, length), *field->message_type()))
            return body + *inner;
    }
    return std::nullopt;
}

Failure describeDamage(std::string_view bytes, const std::string& name) {
    pb::io::CodedInputStream in(reinterpret_cast<const std::uint8_t*>(bytes.data()), static_cast<int>(bytes.size()));
    int length = 0;
    for (int block = 0; in.ReadTag() == '\n' && in.ReadVarintSizeAsInt(&length); ++block) {
        const std::int64_t missing = std::int64_t{in.CurrentPosition()} + length - std::ssize(bytes);
        if (!in.Skip(length))
            return fail(Location{name, 0, 0, std::ssize(bytes)},
                        "the ProgramDesc is cut short: block {} lacks its last {} {}", block, missing,
                        missing == 1 ? "byte" : "bytes");
    }
    return fail(Location{name, 0, 0, firstDamage(bytes, *desc::Program::descriptor()).value_or(-1)},
                "the ProgramDesc is damaged or cut short here");
}

class FirstTextError : public pb::io::ErrorCollector {
public:
    void AddError(int line, pb::io::ColumnNumber column, const std::string& message) override {
        if (!error)
            error = Error{message.substr(0, message.find_last_not_of(". ") + 1), {"", line + 1, column + 1}};
    }

    std::optional<Error> error;
};

} // namespace

Result<Program> parseDescBinary(std::string_view bytes, const std::string& name) {
    if (std::ssize(bytes) > std::numeric_limits<int>::max())
        return fail(Location{name}, "a ProgramDesc cannot be larger than 2 GiB");
    pb::Arena arena;
    auto* message = pb::Arena::CreateMessage<desc::Program>(&arena);
    if (!message->ParseFromArray(bytes.data(), static_cast<int>(bytes.size())))
        return describeDamage(bytes, name);
    return programOf(*message, ProgramFormat::DescBinary, name);
}

Result<Program> parseDescText(const std::string& text, const std::string& name) {
    desc::Program message;
    FirstTextError errors;
    pb::TextFormat::ParseInfoTree places;
    pb::TextFormat::Parser parser;
    parser.RecordErrorsTo(&errors);
    parser.WriteLocationsTo(&places);
    parser.AllowUnknownField(true);
    parser.SetRecursionLimit(kDeepestNesting);
    if (!parser.ParseFromString(text, &message)) {
        Error error = errors.error.value_or(Error{"no reason is given"});
        const bool atEnd = error.where.line >= locate(text, text.find_last_not_of(" \n"), name).line;
        error.message = fmt::format("the text ProgramDesc is {}: {}", atEnd ? "cut short" : "damaged", error.message);
        return failAt({name}, error);
    }

    Program program = SS_TRY(programOf(message, ProgramFormat::DescText, name));
    const pb::FieldDescriptor* blocks = desc::Program::descriptor()->FindFieldByName("blocks");
    const pb::FieldDescriptor* ops = desc::Block::descriptor()->FindFieldByName("ops");
    for (int block = 0; block < message.blocks_size(); ++block)
        if (const pb::TextFormat::ParseInfoTree* inner = places.GetTreeForNested(blocks, block))
            for (int index = 0; index < message.blocks(block).ops_size(); ++index)
                program.op({block, index}).line = inner->GetLocation(ops, index).line + 1;
    return program;
}

} // namespace shardscope::formats
