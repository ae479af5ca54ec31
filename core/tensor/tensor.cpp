#include "tensor/tensor.h"

#include <fmt/core.h>

#include <cassert>
#include <cstring>

namespace shardscope {
namespace {

/// NaN and numbers out of range give the lowest integer, as on x86, but without undefined behaviour.
template <typename T>
std::int64_t truncated(T value) {
    if constexpr (std::is_floating_point_v<T>)
        return value >= -0x1p63 && value < 0x1p63 ? static_cast<std::int64_t>(value) : INT64_MIN;
    else
        return value;
}

template <typename To, typename From>
std::vector<To> heldAs(std::vector<From> elements) {
    if constexpr (std::is_same_v<To, From>) {
        return elements;
    } else {
        std::vector<To> out(elements.size());
        for (std::size_t i = 0; i < out.size(); ++i) {
            if constexpr (std::is_integral_v<To>)
                out[i] = truncated(elements[i]);
            else
                out[i] = static_cast<To>(elements[i]);
        }
        return out;
    }
}

void roundTo(DType dtype, std::vector<float>& elements) {
    if (dtype == DType::Float16)
        for (float& x : elements)
            x = fromFloat16Bits(toFloat16Bits(x));
    if (dtype == DType::BFloat16)
        for (float& x : elements)
            x = fromBFloat16Bits(toBFloat16Bits(x));
}

void wrapTo(DType dtype, std::vector<std::int64_t>& elements) {
    const int spare = 64 - 8 * sizeOf(dtype);
    if (dtype == DType::UInt8)
        for (std::int64_t& x : elements)
            x &= 0xFF;
    else if (spare > 0)
        for (std::int64_t& x : elements)
            x = static_cast<std::int64_t>(static_cast<std::uint64_t>(x) << spare) >> spare;
}

} // namespace

template <typename T>
Tensor Tensor::converted(DType dtype, Shape shape, std::vector<T> elements) {
    Tensor tensor = shapeOnly(dtype, std::move(shape));
    assert(tensor.m_count == std::ssize(elements));
    if (dtype == DType::Float64) {
        tensor.m_elements = std::make_shared<Elements>(heldAs<double>(std::move(elements)));
    } else if (isFloating(dtype)) {
        auto floats = heldAs<float>(std::move(elements));
        roundTo(dtype, floats);
        tensor.m_elements = std::make_shared<Elements>(std::move(floats));
    } else if (isInteger(dtype)) {
        if (dtype == DType::Bool)
            for (T& x : elements)
                x = x != 0;
        auto integers = heldAs<std::int64_t>(std::move(elements));
        wrapTo(dtype, integers);
        tensor.m_elements = std::make_shared<Elements>(std::move(integers));
    }
    return tensor;
}

Tensor Tensor::unsized(DType dtype) {
    Tensor tensor;
    tensor.m_dtype = dtype;
    return tensor;
}

Tensor Tensor::shapeOnly(DType dtype, Shape shape) {
    Tensor tensor = unsized(dtype);
    tensor.m_count = elementCount(shape);
    tensor.m_shape = std::move(shape);
    tensor.m_hasAxes = true;
    return tensor;
}

Tensor Tensor::of(DType dtype, Shape shape, std::vector<float> elements) {
    return converted(dtype, std::move(shape), std::move(elements));
}

Tensor Tensor::of(DType dtype, Shape shape, std::vector<double> elements) {
    return converted(dtype, std::move(shape), std::move(elements));
}

Tensor Tensor::of(DType dtype, Shape shape, std::vector<std::int64_t> elements) {
    return converted(dtype, std::move(shape), std::move(elements));
}

Tensor Tensor::filled(DType dtype, Shape shape, double value) {
    const std::int64_t count = elementCount(shape);
    if (count < 0)
        return shapeOnly(dtype, std::move(shape));
    if (dtype == DType::Float32)
        return of(dtype, std::move(shape), std::vector<float>(count, static_cast<float>(value)));
    return of(dtype, std::move(shape), std::vector<double>(count, value));
}

const Lod& Tensor::lod() const {
    static const Lod none;
    return m_lod ? *m_lod : none;
}

double Tensor::at(std::int64_t index) const {
    return visit([&](const auto& elements) { return static_cast<double>(elements[index]); });
}

std::int64_t Tensor::integerAt(std::int64_t index) const {
    return visit([&](const auto& elements) { return truncated(elements[index]); });
}

std::vector<double> Tensor::toDoubles() const {
    return visit([](const auto& elements) { return heldAs<double>(elements); });
}

std::vector<std::int64_t> Tensor::toIntegers() const {
    return visit([](const auto& elements) { return heldAs<std::int64_t>(elements); });
}

Tensor Tensor::reshaped(Shape shape) const {
    Tensor out = shapeOnly(m_dtype, std::move(shape));
    assert(!known() || out.m_count == m_count);
    out.m_elements = m_elements;
    out.m_lod = m_lod;
    return out;
}

Tensor Tensor::cast(DType dtype) const {
    if (dtype == m_dtype)
        return *this;
    if (known())
        return visit([&](const auto& elements) { return of(dtype, m_shape, elements); }).withLodOf(*this);
    Tensor out = *this;
    out.m_dtype = dtype;
    return out;
}

Tensor Tensor::withLod(Lod lod) const {
    Tensor out = *this;
    out.m_lod = lod.empty() ? nullptr : std::make_shared<const Lod>(std::move(lod));
    return out;
}

Tensor Tensor::withLodOf(const Tensor& other) const {
    Tensor out = *this;
    out.m_lod = other.m_lod;
    return out;
}

Tensor Tensor::withoutElements() const {
    Tensor out = *this;
    out.m_elements = nullptr;
    return out;
}

bool identical(const Tensor& a, const Tensor& b) {
    if (!a.known() || !b.known() || a.dtype() != b.dtype() || a.shape() != b.shape())
        return false;
    return a.visit([&]<typename T>(const std::vector<T>& elements) {
        return elements.empty() ||
               std::memcmp(elements.data(), b.elements<T>().data(), elements.size() * sizeof(T)) == 0;
    });
}

std::string describe(const Tensor& tensor) {
    return fmt::format("{} {}", nameOf(tensor.dtype()), tensor.hasAxes() ? formatShape(tensor.shape()) : "[…]");
}

} // namespace shardscope
