// Matrix products.

#include "ops/gemm.h"
#include "ops/indexing.h"
#include "tensor/speed.h"

#include <numeric>

namespace shardscope::ops {
namespace {

/// Operands of at least two axes; all but the last two are batch axes.
struct Product {
    Tensor x;
    Tensor y;
    bool transposeX = false;
    bool transposeY = false;
    double factor = 1;
    /// As the op gives it.
    Shape result;
};

/// Fewer multiplications than this are not worth waking a thread for.
constexpr std::int64_t kLeastSharedWork = 1 << 20;

Shape batchOf(const Tensor& tensor) {
    return {tensor.shape().begin(), tensor.shape().end() - 2};
}

std::int64_t rowsOf(const Tensor& tensor, bool transposed) {
    return tensor.shape().end()[transposed ? -1 : -2];
}

std::int64_t columnsOf(const Tensor& tensor, bool transposed) {
    return rowsOf(tensor, !transposed);
}

/// For each matrix of `batch`, which of an operand's own it takes.
Integers matricesOf(const Shape& own, const Shape& batch) {
    Integers numbers(elementCount(own));
    std::iota(numbers.begin(), numbers.end(), 0);
    return expanded(Tensor::of(DType::Int64, own, std::move(numbers)), batch).toIntegers();
}

/// The products over `batch`, summed into the batch axes `into`, as a gradient needs. 16-bit operands give float32.
Tensor multiply(const Tensor& a, bool transposeA, const Tensor& b, bool transposeB, const Shape& batch, Shape into,
                double factor) {
    const Gemm sizes{rowsOf(a, transposeA), columnsOf(a, transposeA), columnsOf(b, transposeB), transposeA, transposeB};
    const Integers ofA = matricesOf(batchOf(a), batch);
    const Integers ofB = matricesOf(batchOf(b), batch);
    const Integers ofOut = matricesOf(into, batch);
    into.insert(into.end(), {sizes.rows, sizes.columns});
    const DType dtype = a.dtype() == DType::Float16 || a.dtype() == DType::BFloat16 ? DType::Float32 : a.dtype();
    const Tensor right = b.cast(a.dtype());
    return a.visit([&]<typename T>(const std::vector<T>& left) {
        std::vector<T> out = freshElements<T>(elementCount(into));
        // Products that are summed into one matrix must take turns.
        const std::int64_t work = std::max<std::int64_t>(sizes.rows * sizes.depth * sizes.columns, 1);
        const bool summed = std::ssize(ofOut) * sizes.rows * sizes.columns > std::ssize(out);
        const std::int64_t each = summed ? std::ssize(ofOut) : kLeastSharedWork / work + 1;
        inParallel((std::ssize(ofOut) + each - 1) / each, [&](std::int64_t share) {
            for (std::int64_t i = share * each; i < std::min((share + 1) * each, std::ssize(ofOut)); ++i)
                addProduct(sizes, left.data() + ofA[i] * sizes.rows * sizes.depth,
                           right.elements<T>().data() + ofB[i] * sizes.depth * sizes.columns,
                           out.data() + ofOut[i] * sizes.rows * sizes.columns);
        });
        if constexpr (std::is_floating_point_v<T>)
            if (factor != 1)
                for (T& element : out)
                    element *= static_cast<T>(factor);
        return Tensor::of(dtype, into, std::move(out));
    });
}

/// A vector is a row on the left and a column on the right, and its axis is dropped from the result.
Result<Product> matmulProduct(Call& call) {
    const Shape& x = call.input("x").shape();
    const Shape& y = call.input("y").shape();
    if (x.empty() || y.empty())
        return fail("shapes {} and {} cannot be multiplied: a scalar is no matrix", formatShape(x), formatShape(y));
    Product product{call.input("x").reshaped(x.size() == 1 ? Shape{1, x[0]} : x),
                    call.input("y").reshaped(y.size() == 1 ? Shape{y[0], 1} : y),
                    x.size() > 1 && call.flag("transpose_x"), y.size() > 1 && call.flag("transpose_y")};
    if (attributeNamed(call.definition, "alpha") != nullptr)
        product.factor = call.real("alpha");
    const auto batch = broadcastShapes(batchOf(product.x), batchOf(product.y));
    if (!batch)
        return fail("shapes {} and {} cannot be multiplied: their batch axes do not broadcast", formatShape(x),
                    formatShape(y));
    product.result = *batch;
    if (x.size() > 1)
        product.result.push_back(rowsOf(product.x, product.transposeX));
    if (y.size() > 1)
        product.result.push_back(columnsOf(product.y, product.transposeY));
    // One weight for the whole batch makes one tall product.
    if (y.size() <= 2 && x.size() > 2 && !product.transposeX)
        product.x = product.x.reshaped({countOf(x, 0, x.size() - 1), x.back()});
    return product;
}

/// `mul` first folds each operand into a matrix.
Result<Product> flattenedProduct(Call& call) {
    const Shape& x = call.input("x").shape();
    const Shape& y = call.input("y").shape();
    const std::int64_t xRowAxes = call.integer("x_num_col_dims");
    const std::int64_t yRowAxes = call.integer("y_num_col_dims");
    if (xRowAxes < 1 || xRowAxes >= std::ssize(x) || yRowAxes < 1 || yRowAxes >= std::ssize(y))
        return fail("shapes {} and {} cannot be folded after {} and {} axes", formatShape(x), formatShape(y), xRowAxes,
                    yRowAxes);
    Product product{call.input("x").reshaped({countOf(x, 0, xRowAxes), countOf(x, xRowAxes, x.size())}),
                    call.input("y").reshaped({countOf(y, 0, yRowAxes), countOf(y, yRowAxes, y.size())})};
    product.result.assign(x.begin(), x.begin() + xRowAxes);
    product.result.insert(product.result.end(), y.begin() + yRowAxes, y.end());
    return product;
}

Result<void> run(Call& call, const Product& product) {
    const auto& [x, y, transposeX, transposeY, factor, result] = product;
    const std::int64_t depth = columnsOf(x, transposeX);
    if (depth != rowsOf(y, transposeY))
        return fail("shapes {} and {} cannot be multiplied: {} columns meet {} rows",
                    formatShape(call.input("x").shape()), formatShape(call.input("y").shape()), depth,
                    rowsOf(y, transposeY));
    if (x.dtype() != y.dtype() && x.dtype() != DType::Unknown && y.dtype() != DType::Unknown)
        return fail("{} and {} cannot be multiplied: their types differ", describe(call.input("x")),
                    describe(call.input("y")));
    SS_TRY(call.expect("out_grad", result));
    call.declare("out", x.dtype(), result);
    const int products = call.wants("out") + call.wants("x_grad") + call.wants("y_grad");
    call.flops = 2.0 * products * static_cast<double>(depth) *
                 static_cast<double>(std::max<std::int64_t>(elementCount(result), 0));
    call.productRows = rowsOf(x, transposeX);
    call.productDepth = depth;
    call.productColumns = columnsOf(y, transposeY);
    if (!call.computes())
        return {};
    const Shape batch = SS_TRY(broadcastShapes(batchOf(x), batchOf(y)));
    if (call.definition.forward == nullptr) {
        call.fill("out", multiply(x, transposeX, y, transposeY, batch, batch, factor));
        return {};
    }
    Shape shape = batch;
    shape.insert(shape.end(), {rowsOf(x, transposeX), columnsOf(y, transposeY)});
    const Tensor incoming = call.input("out_grad").reshaped(shape);
    if (call.wants("x_grad"))
        call.fill("x_grad", transposeX ? multiply(y, transposeY, incoming, true, batch, batchOf(x), factor)
                                       : multiply(incoming, false, y, !transposeY, batch, batchOf(x), factor));
    if (call.wants("y_grad"))
        call.fill("y_grad", transposeY ? multiply(incoming, true, x, transposeX, batch, batchOf(y), factor)
                                       : multiply(x, !transposeX, incoming, false, batch, batchOf(y), factor));
    return {};
}

Result<void> matmul(Call& call) {
    return run(call, SS_TRY(matmulProduct(call)));
}

Result<void> flattenedMatmul(Call& call) {
    return run(call, SS_TRY(flattenedProduct(call)));
}

} // namespace

void addMatmuls(Registry& registry) {
    const GradientEntry gradient{"x y out_grad", "x_grad y_grad", matmul};
    registry.add({.name = "matmul",
                  .desc = "matmul_v2",
                  .inputs = "x y",
                  .attributes = "transpose_x:trans_x=false transpose_y:trans_y=false",
                  .rule = matmul,
                  .gradient = gradient});
    registry.add({.name = "legacy_matmul",
                  .desc = "matmul",
                  .inputs = "x y",
                  .attributes = "transpose_x:transpose_X=false transpose_y:transpose_Y=false alpha=1.0",
                  .rule = matmul,
                  .gradient = gradient});
    registry.add({.name = "bmm",
                  .inputs = "x y",
                  .attributes = "transpose_x=false transpose_y=false",
                  .rule = matmul,
                  .gradient = gradient});
    registry.add({.name = "matmul_with_flatten",
                  .desc = "mul",
                  .inputs = "x y",
                  .attributes = "x_num_col_dims=1 y_num_col_dims=1",
                  .rule = flattenedMatmul,
                  .gradient = {"x y out_grad", "x_grad y_grad", flattenedMatmul}});
}

} // namespace shardscope::ops
