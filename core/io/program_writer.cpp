#include "io/program_writer.h"

#include "base/text.h"
#include "framework.pb.h"

#include <algorithm>
#include <utility>

namespace shardscope {
namespace {

using Integers = std::vector<std::int64_t>;
using Reals = std::vector<double>;
using Texts = std::vector<std::string>;

struct DeclaredType {
    desc::AttrType type;
    /// Attributes, each as "name", or as "op.name" where other ops give the name another type.
    std::string_view names;
};

/// Where Paddle 2.6 declares another type than the value suggests, as with a 64-bit number or an empty list of text.
constexpr DeclaredType kDeclaredTypes[] = {
    {desc::LONG, " padding_idx vocab_size num_rows num_columns n_expert min_row_size_to_use_multithread seek mod_by "
                 "c_embedding.start_index arg_max.axis arg_min.axis c_softmax_with_cross_entropy.ignore_index "
                 "nll_loss.ignore_index distributed_fused_lamb.nranks assert.summarize "},
    {desc::LONGS,
     " fill_constant.shape gaussian_random.shape uniform_random.shape randint.shape empty.shape data.shape "
     "load.shape fake_init.shape set_value.shape set_value.axes set_value.starts set_value.ends "
     "set_value.steps decrease_axes none_axes roll.axis shifts reduce_all.dim reduce_any.dim "
     "reduce_amax.dim reduce_amin.dim height_sections concated_ranks concated_shapes int64_values "},
    {desc::FLOAT, " scale bias value epsilon alpha beta beta1 beta2 mu coeff mean std factor threshold dropout_prob "
                  "max_norm lr_ratio rescale_grad regularization_coeff momentum increment.step clip.min clip.max "
                  "uniform_random.min uniform_random.max "},
    {desc::FLOATS, " scale fp32_values regularization_coeff "},
    {desc::FLOAT64S, " fp64_values "},
    {desc::SCALARS, " values "},
    {desc::STRINGS, " op_role_var op_callstack endpoints other_endpoints epmap table_names send_varnames send_var_name "
                    "recv_var_name names regularization_method skip_eager_deletion_vars grad_to_block_id "
                    "message_to_block_id next_endpoints previous_endpoints sparse_grad_to_param "
                    "prefetch_var_name_to_block_id states ex_states "},
};

bool fitsInt(std::int64_t value) {
    return std::in_range<std::int32_t>(value);
}

/// Whether `type` can hold the value without changing it.
bool holds(desc::AttrType type, const AttributeValue& value) {
    const auto* integer = std::get_if<std::int64_t>(&value);
    const auto* integers = std::get_if<Integers>(&value);
    const auto* reals = std::get_if<Reals>(&value);
    const auto* texts = std::get_if<Texts>(&value);
    const bool real = std::holds_alternative<double>(value), flag = std::holds_alternative<bool>(value);
    const bool emptyList = (integers && integers->empty()) || (reals && reals->empty()) || (texts && texts->empty());
    switch (type) {
    case desc::BOOLEAN:
        return flag;
    case desc::INT:
    case desc::BLOCK:
        return integer && fitsInt(*integer);
    case desc::LONG:
        return integer != nullptr;
    case desc::FLOAT:
    case desc::FLOAT64:
        return real || integer;
    case desc::SCALAR:
        return real || integer || flag || (reals && reals->size() == 2);
    case desc::STRING:
    case desc::VAR:
        return std::holds_alternative<std::string>(value);
    case desc::INTS:
    case desc::BOOLEANS:
    case desc::BLOCKS:
        return emptyList || (integers && std::ranges::all_of(*integers, fitsInt));
    case desc::LONGS:
        return emptyList || integers;
    case desc::FLOATS:
    case desc::FLOAT64S:
    case desc::SCALARS:
        return emptyList || integers || reals;
    case desc::STRINGS:
    case desc::VARS:
        return emptyList || texts;
    }
    return false;
}

std::optional<desc::AttrType> typeOf(const Attribute& attribute, std::string_view opType) {
    if (desc::AttrType_IsValid(attribute.descType))
        if (const auto given = static_cast<desc::AttrType>(attribute.descType); holds(given, attribute.value))
            return given;
    if (opType.ends_with("_grad"))
        opType.remove_suffix(5);
    const std::string bare = fmt::format(" {} ", attribute.name), full = fmt::format(" {}.{} ", opType, attribute.name);
    for (const DeclaredType& declared : kDeclaredTypes)
        if (holds(declared.type, attribute.value) && (declared.names.find(bare) != std::string_view::npos ||
                                                      declared.names.find(full) != std::string_view::npos))
            return declared.type;
    if (std::holds_alternative<Texts>(attribute.value))
        return desc::STRINGS;
    if (std::holds_alternative<Reals>(attribute.value))
        return desc::FLOATS;
    for (const desc::AttrType type :
         {desc::BOOLEAN, desc::INT, desc::LONG, desc::FLOAT, desc::STRING, desc::INTS, desc::LONGS})
        if (holds(type, attribute.value))
            return type;
    return std::nullopt;
}

void writeScalar(const AttributeValue& value, desc::Scalar& out) {
    if (const auto* flag = std::get_if<bool>(&value)) {
        out.set_type(desc::Scalar::BOOLEAN);
        out.set_b(*flag);
    } else if (const auto* integer = std::get_if<std::int64_t>(&value)) {
        out.set_type(desc::Scalar::LONG);
        out.set_i(*integer);
    } else if (const auto* parts = std::get_if<Reals>(&value)) {
        out.set_type(desc::Scalar::COMPLEX128);
        out.mutable_c()->set_r(parts->at(0));
        out.mutable_c()->set_i(parts->at(1));
    } else {
        out.set_type(desc::Scalar::FLOAT64);
        out.set_r(std::get<double>(value));
    }
}

void writeItem(desc::AttrType type, std::int64_t item, desc::Attr& out) {
    if (type == desc::INTS)
        out.add_ints(static_cast<std::int32_t>(item));
    else if (type == desc::BLOCKS)
        out.add_blocks_idx(static_cast<std::int32_t>(item));
    else if (type == desc::BOOLEANS)
        out.add_bools(item != 0);
    else if (type == desc::LONGS)
        out.add_longs(item);
    else if (type == desc::SCALARS)
        writeScalar(item, *out.add_scalars());
    else if (type == desc::FLOATS)
        out.add_floats(static_cast<float>(item));
    else
        out.add_float64s(static_cast<double>(item));
}

void writeItem(desc::AttrType type, double item, desc::Attr& out) {
    if (type == desc::SCALARS)
        writeScalar(item, *out.add_scalars());
    else if (type == desc::FLOATS)
        out.add_floats(static_cast<float>(item));
    else
        out.add_float64s(item);
}

void writeItem(desc::AttrType type, const std::string& item, desc::Attr& out) {
    // Paddle has a frame's heading and its code as two strings.
    if (out.name() == "op_callstack") {
        for (const std::string_view line : split(item, '\n'))
            out.add_strings(fmt::format("{}{}", line.starts_with("File ") ? "  " : "    ", line));
    } else if (type == desc::VARS) {
        out.add_vars_name(item);
    } else {
        out.add_strings(item);
    }
}

template <typename List>
void writeItems(desc::AttrType type, const AttributeValue& value, desc::Attr& out) {
    if (const auto* list = std::get_if<List>(&value))
        for (const auto& item : *list)
            writeItem(type, item, out);
}

void writeValue(desc::AttrType type, const AttributeValue& value, desc::Attr& out) {
    const auto* whole = std::get_if<std::int64_t>(&value);
    const auto integer = [&] { return std::get<std::int64_t>(value); };
    const auto real = [&] { return whole != nullptr ? static_cast<double>(*whole) : std::get<double>(value); };
    out.set_type(type);
    switch (type) {
    case desc::BOOLEAN:
        return out.set_b(std::get<bool>(value));
    case desc::INT:
        return out.set_i(static_cast<std::int32_t>(integer()));
    case desc::BLOCK:
        return out.set_block_idx(static_cast<std::int32_t>(integer()));
    case desc::LONG:
        return out.set_l(integer());
    case desc::FLOAT:
        return out.set_f(static_cast<float>(real()));
    case desc::FLOAT64:
        return out.set_float64(real());
    case desc::SCALAR:
        return writeScalar(value, *out.mutable_scalar());
    case desc::STRING:
        return out.set_s(std::get<std::string>(value));
    case desc::VAR:
        return out.set_var_name(std::get<std::string>(value));
    default:
        writeItems<Integers>(type, value, out);
        writeItems<Reals>(type, value, out);
        writeItems<Texts>(type, value, out);
    }
}

/// The op's attributes, brought into line with its blocks and its role.
Attributes attributesOf(const Op& op) {
    Attributes all;
    std::size_t next = 0;
    for (Attribute attribute : op.attributes.all()) {
        if ((attribute.descType == desc::BLOCK || attribute.name == "sub_block") && next < op.blocks.size()) {
            attribute = {attribute.name, std::int64_t{op.blocks[next++]}, desc::BLOCK};
        } else if (auto* list = std::get_if<Integers>(&attribute.value); list && attribute.descType == desc::BLOCKS) {
            for (std::int64_t& block : *list)
                block = next < op.blocks.size() ? op.blocks[next++] : block;
        }
        all.append(std::move(attribute));
    }
    if (next == 0 && op.blocks.size() == 1)
        all.append({"sub_block", std::int64_t{op.blocks[0]}, desc::BLOCK});
    else if (next == 0 && !op.blocks.empty())
        all.append({"blocks", Integers(op.blocks.begin(), op.blocks.end()), desc::BLOCKS});
    // By OpRole: forward, backward, optimize and RPC.
    constexpr std::int64_t kRoleCodes[] = {0, 1, 2, 4};
    if (roleFromCode(all.integer("op_role").value_or(0)) != op.role)
        all.set("op_role", kRoleCodes[static_cast<int>(op.role)], desc::INT);
    return all;
}

void writeOp(const Program& program, const Op& op, desc::Op& out) {
    out.set_type(op.type);
    for (const bool input : {true, false}) {
        for (const Slot& slot : input ? op.inputs : op.outputs) {
            desc::Slot& written = input ? *out.add_inputs() : *out.add_outputs();
            written.set_parameter(slot.name);
            for (const VarId id : slot.variables)
                written.add_arguments(program.variable(id).name);
        }
    }
    const Attributes attributes = attributesOf(op);
    for (const Attribute& attribute : attributes.all()) {
        if (const auto type = typeOf(attribute, op.type)) {
            desc::Attr& written = *out.add_attrs();
            written.set_name(attribute.name);
            writeValue(*type, attribute.value, written);
        }
    }
}

desc::VarType::Type typeOf(const Variable& variable) {
    switch (variable.kind) {
    case VarKind::Dense:
        return desc::VarType::LOD_TENSOR;
    case VarKind::SelectedRows:
        return desc::VarType::SELECTED_ROWS;
    case VarKind::Array:
        return desc::VarType::LOD_TENSOR_ARRAY;
    case VarKind::Reader:
        return desc::VarType::READER;
    case VarKind::Other:
        break;
    }
    return desc::VarType::Type_IsValid(variable.descType) ? static_cast<desc::VarType::Type>(variable.descType)
                                                          : desc::VarType::RAW;
}

void writeVariable(const Variable& variable, desc::Var& out) {
    out.set_name(variable.name);
    out.set_persistable(variable.persistable);
    out.set_need_check_feed(variable.feed);
    out.set_is_parameter(variable.parameter);
    out.set_stop_gradient(variable.stopGradient);
    desc::VarType& type = *out.mutable_type();
    type.set_type(typeOf(variable));
    if (variable.kind == VarKind::Reader || variable.kind == VarKind::Other ||
        (!variable.shape && variable.dtype == DType::Unknown))
        return;

    desc::VarType::Tensor* tensor = nullptr;
    if (variable.kind == VarKind::SelectedRows) {
        tensor = type.mutable_selected_rows();
    } else {
        auto* holder = variable.kind == VarKind::Array ? type.mutable_tensor_array() : type.mutable_lod_tensor();
        holder->set_lod_level(variable.lodLevel);
        tensor = holder->mutable_tensor();
    }
    // Paddle requires an element type, and float32 is its own default.
    const DType dtype = variable.dtype == DType::Unknown ? DType::Float32 : variable.dtype;
    tensor->set_data_type(static_cast<desc::VarType::Type>(descCodeOf(dtype)));
    for (const std::int64_t length : variable.shape.value_or(Shape()))
        tensor->add_dims(length);
}

} // namespace

Result<std::string> encodeProgramDesc(const Program& program) {
    desc::Program message;
    for (const Block& block : program.blocks) {
        desc::Block& written = *message.add_blocks();
        written.set_idx(message.blocks_size() - 1);
        written.set_parent_idx(block.parent);
        if (block.forward >= 0)
            written.set_forward_block_idx(block.forward);
        for (const VarId id : block.declared)
            writeVariable(program.variable(id), *written.add_vars());
        for (const Op& op : block.ops) {
            if (op.dialect != Dialect::Desc)
                return fail(program.locationOf(op), "'{}' is a PIR op, which a ProgramDesc cannot hold", op.type);
            writeOp(program, op, *written.add_ops());
        }
    }
    message.mutable_version()->set_version(program.version.value_or(0));
    std::string bytes;
    if (!message.SerializeToString(&bytes))
        return fail("the program is too large for a ProgramDesc, which holds at most 2 GiB");
    return bytes;
}

} // namespace shardscope
