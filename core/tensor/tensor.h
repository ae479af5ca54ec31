#pragma once

#include "base/ids.h"
#include "tensor/dtype.h"
#include "tensor/shape.h"

#include <memory>
#include <span>
#include <variant>
#include <vector>

namespace shardscope {

/// Sequence offsets along axis 0, outermost level first: {{0, 2, 5}} is two sequences, of 2 and 3 rows.
using Lod = std::vector<std::vector<std::int64_t>>;

/// An immutable dense tensor; copies share their elements. It is *known* (has elements), *shape-only*, or *unsized*
/// (an axis, or the number of axes, is unknown).
///
/// Elements are held in one of three types, so that a kernel is compiled three times and not twelve: `float` for
/// float16, bfloat16 and float32, `double` for float64, and `int64_t` for bool and all integers. They are rounded to
/// the dtype when the tensor is made. Complex tensors are never known.
class Tensor {
public:
    /// Unsized, of unknown type.
    Tensor() = default;

    static Tensor unsized(DType dtype);
    /// Unsized if `shape` has a -1.
    static Tensor shapeOnly(DType dtype, Shape shape);
    /// `elements` are row-major and as many as the shape has. They are converted to `dtype` as a cast would.
    static Tensor of(DType dtype, Shape shape, std::vector<float> elements);
    static Tensor of(DType dtype, Shape shape, std::vector<double> elements);
    static Tensor of(DType dtype, Shape shape, std::vector<std::int64_t> elements);
    static Tensor filled(DType dtype, Shape shape, double value);

    DType dtype() const { return m_dtype; }
    /// Empty for a scalar, and also where `hasAxes` is false.
    const Shape& shape() const { return m_shape; }
    bool hasAxes() const { return m_hasAxes; }
    bool sized() const { return m_count >= 0; }
    bool known() const { return m_elements != nullptr; }
    /// -1 if unsized.
    std::int64_t count() const { return m_count; }
    /// On the device, or `kUnknownBytes`.
    Bytes bytes() const { return sized() && m_dtype != DType::Unknown ? m_count * sizeOf(m_dtype) : kUnknownBytes; }
    const Lod& lod() const;

    /// The elements of a known tensor. T must be the type that holds this dtype.
    template <typename T>
    std::span<const T> elements() const {
        return std::get<std::vector<T>>(*m_elements);
    }
    /// Calls `function` with the `const std::vector<T>&` of a known tensor.
    template <typename Function>
    decltype(auto) visit(Function&& function) const {
        return std::visit(std::forward<Function>(function), *m_elements);
    }
    double at(std::int64_t index) const;
    std::int64_t integerAt(std::int64_t index) const;
    std::vector<double> toDoubles() const;
    std::vector<std::int64_t> toIntegers() const;
    /// The same for tensors that share their elements; null if not known.
    const void* identity() const { return m_elements.get(); }

    /// The same elements and LoD under a shape with as many.
    Tensor reshaped(Shape shape) const;
    Tensor cast(DType dtype) const;
    Tensor withLod(Lod lod) const;
    Tensor withLodOf(const Tensor& other) const;
    Tensor withoutElements() const;

private:
    using Elements = std::variant<std::vector<float>, std::vector<double>, std::vector<std::int64_t>>;

    template <typename T>
    static Tensor converted(DType dtype, Shape shape, std::vector<T> elements);

    Shape m_shape;
    std::shared_ptr<const Elements> m_elements;
    std::shared_ptr<const Lod> m_lod;
    std::int64_t m_count = -1;
    DType m_dtype = DType::Unknown;
    bool m_hasAxes = false;
};

/// Whether both are known and have the same type, shape and bits. Unknown never compares as equal.
bool identical(const Tensor& a, const Tensor& b);

/// "float32 [8, 16]".
std::string describe(const Tensor& tensor);

} // namespace shardscope
