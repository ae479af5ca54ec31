#include "ops/indexing.h"

#include "tensor/speed.h"

#include <algorithm>

namespace shardscope::ops {
namespace {

/// The starts of a view's innermost runs, after merging the axes that are contiguous with each other.
struct Runs {
    explicit Runs(const View& view) : start(view.offset) {
        for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
            total *= view.shape[axis];
            if (view.shape[axis] == 1)
                continue;
            if (length > 1 && stride != view.strides[axis] * view.shape[axis]) {
                m_outer.push_back({length, stride, 0});
                length = 1;
            }
            length *= view.shape[axis];
            stride = view.strides[axis];
        }
    }

    void advance() {
        for (auto axis = m_outer.rbegin(); axis != m_outer.rend(); ++axis) {
            start += axis->stride;
            if (++axis->position < axis->length)
                return;
            start -= axis->length * axis->stride;
            axis->position = 0;
        }
    }

    std::int64_t start;
    std::int64_t total = 1;
    std::int64_t length = 1;
    std::int64_t stride = 1;

private:
    struct Axis {
        std::int64_t length;
        std::int64_t stride;
        std::int64_t position;
    };
    std::vector<Axis> m_outer;
};

} // namespace

Result<int> axisOf(std::int64_t axis, const Shape& shape) {
    const std::int64_t rank = std::max<std::int64_t>(std::ssize(shape), 1);
    if (axis < -rank || axis >= rank)
        return fail("a tensor of shape {} has no axis {}", formatShape(shape), axis);
    return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Result<std::vector<bool>> axisMarks(const Integers& axes, const Shape& shape) {
    std::vector<bool> marks(shape.size(), false);
    for (const std::int64_t axis : axes)
        if (const int index = SS_TRY(axisOf(axis, shape)); !shape.empty())
            marks[index] = true;
    return marks;
}

std::int64_t timesLength(std::int64_t a, std::int64_t b) {
    return elementCount({a, b});
}

std::int64_t countOf(const Shape& shape, std::size_t from, std::size_t to) {
    return elementCount(
        Shape(shape.begin() + std::min(from, shape.size()), shape.begin() + std::min(to, shape.size())));
}

Shape withLength(Shape shape, int axis, std::int64_t length) {
    if (!shape.empty())
        shape[axis] = length;
    return shape;
}

AroundAxis::AroundAxis(const Shape& shape, int axis)
    : outer(countOf(shape, 0, axis)), length(countOf(shape, axis, axis + 1)),
      inner(countOf(shape, axis + 1, shape.size())) {}

Result<Shape> broadcastShapes(const Shape& a, const Shape& b) {
    Shape shape = a.size() >= b.size() ? a : b;
    const Shape& shorter = a.size() >= b.size() ? b : a;
    for (std::size_t axis = 0; axis < shorter.size(); ++axis) {
        std::int64_t& length = shape[shape.size() - shorter.size() + axis];
        if (length == 1)
            length = shorter[axis];
        else if (shorter[axis] != 1 && shorter[axis] != length)
            return fail("shapes {} and {} do not broadcast", formatShape(a), formatShape(b));
    }
    return shape;
}

View broadcastView(const Shape& from, const Shape& to) {
    View view{to, Shape(to.size(), 0)};
    const Shape strides = stridesOf(from);
    for (std::size_t axis = 0; axis < from.size(); ++axis)
        if (from[axis] != 1)
            view.strides[to.size() - from.size() + axis] = strides[axis];
    return view;
}

View permutedView(const Shape& shape, const Integers& order) {
    View view;
    const Shape strides = stridesOf(shape);
    for (const std::int64_t axis : order) {
        view.shape.push_back(shape[axis]);
        view.strides.push_back(strides[axis]);
    }
    return view;
}

Tensor readView(const Tensor& tensor, const View& view) {
    Runs runs(view);
    if (runs.length == tensor.count() && runs.total == runs.length && runs.stride == 1)
        return tensor.reshaped(view.shape).withLod({});
    return tensor.visit([&]<typename T>(const std::vector<T>& elements) {
        std::vector<T> out = freshElements<T>(runs.total);
        for (std::int64_t done = 0; done < runs.total; done += runs.length, runs.advance()) {
            const T* from = elements.data() + runs.start;
            T* to = out.data() + done;
            if (runs.stride == 1)
                std::copy_n(from, runs.length, to);
            else
                for (std::int64_t i = 0, length = runs.length, stride = runs.stride; i < length; ++i)
                    to[i] = from[i * stride];
        }
        return Tensor::of(tensor.dtype(), view.shape, std::move(out));
    });
}

Tensor writeView(const Tensor& tensor, const View& view, const Tensor& elements) {
    Runs runs(view);
    const Tensor source = elements.cast(tensor.dtype());
    return tensor.visit([&]<typename T>(std::vector<T> out) {
        for (std::int64_t done = 0; done < runs.total; done += runs.length, runs.advance()) {
            const T* from = source.elements<T>().data() + done;
            T* to = out.data() + runs.start;
            for (std::int64_t i = 0, length = runs.length, stride = runs.stride; i < length; ++i)
                to[i * stride] = from[i];
        }
        return Tensor::of(tensor.dtype(), tensor.shape(), std::move(out));
    });
}

Reals addIntoView(std::int64_t count, const View& view, const Reals& elements) {
    Reals out(count, 0.0);
    Runs runs(view);
    for (std::int64_t done = 0; done < runs.total; done += runs.length, runs.advance()) {
        const double* from = elements.data() + done;
        double* to = out.data() + runs.start;
        for (std::int64_t i = 0; i < runs.length; ++i)
            to[i * runs.stride] += from[i];
    }
    return out;
}

Tensor expanded(const Tensor& tensor, const Shape& shape) {
    return tensor.shape() == shape ? tensor : readView(tensor, broadcastView(tensor.shape(), shape));
}

Tensor permuted(const Tensor& tensor, const Integers& order) {
    return readView(tensor, permutedView(tensor.shape(), order));
}

Reals summedTo(Reals elements, const Shape& from, const Shape& to) {
    if (elementCount(from) == elementCount(to))
        return elements;
    return addIntoView(elementCount(to), broadcastView(to, from), elements);
}

Tensor takeAlong(const Tensor& tensor, int axis, const Integers& positions) {
    const AroundAxis parts(tensor.shape(), axis);
    return tensor.visit([&]<typename T>(const std::vector<T>& elements) {
        std::vector<T> out(parts.outer * positions.size() * parts.inner);
        T* to = out.data();
        for (std::int64_t outer = 0; outer < parts.outer; ++outer) {
            for (const std::int64_t position : positions) {
                if (position >= 0)
                    std::copy_n(elements.data() + (outer * parts.length + position) * parts.inner, parts.inner, to);
                to += parts.inner;
            }
        }
        return Tensor::of(tensor.dtype(), withLength(tensor.shape(), axis, std::ssize(positions)), std::move(out));
    });
}

Reals addAlong(const Shape& shape, int axis, const Integers& positions, const Reals& elements) {
    const AroundAxis parts(shape, axis);
    Reals out(elementCount(shape), 0.0);
    const double* from = elements.data();
    for (std::int64_t outer = 0; outer < parts.outer; ++outer) {
        for (const std::int64_t position : positions) {
            if (position >= 0) {
                double* to = out.data() + (outer * parts.length + position) * parts.inner;
                for (std::int64_t i = 0; i < parts.inner; ++i)
                    to[i] += from[i];
            }
            from += parts.inner;
        }
    }
    return out;
}

Tensor densified(const Value& value) {
    const Tensor& rows = value.tensor();
    if (value.kind() != Value::Kind::SelectedRows || rows.shape().empty())
        return rows;
    const Shape shape = withLength(rows.shape(), 0, value.height());
    const bool fits = std::ranges::all_of(value.rows(), [&](std::int64_t row) { return row < value.height(); });
    if (!rows.known() || !fits || rows.shape()[0] != std::ssize(value.rows()))
        return Tensor::shapeOnly(rows.dtype(), shape);
    return Tensor::of(rows.dtype(), shape,
                      addAlong(shape, 0, {value.rows().begin(), value.rows().end()}, rows.toDoubles()));
}

} // namespace shardscope::ops
