#include "sim/value_vault.h"

#include <fmt/core.h>

#include <cerrno>
#include <cstdlib>
#include <fcntl.h>
#include <system_error>
#include <unistd.h>

namespace shardscope {
namespace {

/// /tmp is often memory itself, so without TMPDIR /var/tmp comes first. The file has no name, and goes with the
/// process.
int openNamelessFile() {
    for (const char* folder : {static_cast<const char*>(std::getenv("TMPDIR")), "/var/tmp", "/tmp"}) {
        if (folder == nullptr || *folder == '\0')
            continue;
        std::string name = fmt::format("{}/shardscope-values-XXXXXX", folder);
        if (const int file = mkostemp(name.data(), O_CLOEXEC); file >= 0) {
            unlink(name.c_str());
            return file;
        }
    }
    return -1;
}

/// `pread` or `pwrite`, until all is moved.
bool moveAll(auto move, int file, auto* data, Bytes size, std::int64_t offset) {
    for (Bytes done = 0; done < size;) {
        const ssize_t moved = move(file, data + done, static_cast<std::size_t>(size - done), offset + done);
        if (moved == 0 || (moved < 0 && errno != EINTR))
            return false;
        done += std::max<ssize_t>(moved, 0);
    }
    return true;
}

Value withTensor(const Value& like, Tensor tensor) {
    if (like.kind() == Value::Kind::SelectedRows)
        return Value::selectedRows(std::move(tensor), {like.rows().begin(), like.rows().end()}, like.height());
    return tensor;
}

} // namespace

ValueVault::~ValueVault() {
    if (m_file >= 0)
        close(m_file);
}

ValueVault::Receipt ValueVault::deposit(const Value& value) {
    const std::scoped_lock lock(m_mutex);
    Receipt receipt;
    receipt.bare = strip(value, receipt.tickets);
    return receipt;
}

Value ValueVault::withdraw(const Receipt& receipt) {
    const std::scoped_lock lock(m_mutex);
    std::span<const std::int64_t> tickets = receipt.tickets;
    return refill(receipt.bare, tickets);
}

ValueVault::Usage ValueVault::usage() const {
    const std::scoped_lock lock(m_mutex);
    return m_usage;
}

std::string ValueVault::trouble() const {
    const std::scoped_lock lock(m_mutex);
    return m_trouble;
}

Value ValueVault::strip(const Value& value, std::vector<std::int64_t>& tickets) {
    if (value.kind() == Value::Kind::Array) {
        std::vector<Value> items;
        for (const Value& item : value.items())
            items.push_back(strip(item, tickets));
        return Value::array(std::move(items));
    }
    const Tensor& tensor = value.tensor();
    tickets.push_back(tensor.known() ? keep(tensor) : -1);
    return tensor.known() ? withTensor(value, tensor.withoutElements().withLodOf(tensor)) : value;
}

Value ValueVault::refill(const Value& bare, std::span<const std::int64_t>& tickets) {
    if (bare.kind() == Value::Kind::Array) {
        std::vector<Value> items;
        for (const Value& item : bare.items())
            items.push_back(refill(item, tickets));
        return Value::array(std::move(items));
    }
    const std::int64_t index = tickets.front();
    tickets = tickets.subspan(1);
    const Tensor flat = index < 0 ? Tensor() : fetch(index);
    return flat.known() ? withTensor(bare, flat.reshaped(bare.tensor().shape()).withLodOf(bare.tensor())) : bare;
}

std::int64_t ValueVault::keep(const Tensor& tensor) {
    const auto same = m_byIdentity.find(tensor.identity());
    if (same != m_byIdentity.end() && m_slots[same->second].tensor.dtype() == tensor.dtype()) {
        m_recent.splice(m_recent.end(), m_recent, m_slots[same->second].recent);
        return same->second;
    }
    Slot& slot = m_slots.emplace_back(Slot{.tensor = tensor.reshaped({tensor.count()})});
    tensor.visit([&]<typename T>(const std::vector<T>& elements) {
        slot.bytes = static_cast<Bytes>(elements.size() * sizeof(T));
        slot.held = std::is_same_v<T, float>    ? Slot::Held::Float
                    : std::is_same_v<T, double> ? Slot::Held::Double
                                                : Slot::Held::Integer;
    });
    const std::int64_t index = std::ssize(m_slots) - 1;
    admit(index);
    return index;
}

Tensor ValueVault::fetch(std::int64_t index) {
    Slot& slot = m_slots[index];
    if (slot.tensor.known()) {
        m_recent.splice(m_recent.end(), m_recent, slot.recent);
        return slot.tensor;
    }
    Tensor read = readIn(slot);
    if (read.known()) {
        ++m_usage.refills;
        slot.tensor = read;
        admit(index);
    }
    return read;
}

/// Makes room for it. One that is larger than the whole budget goes straight out again.
void ValueVault::admit(std::int64_t index) {
    Slot& added = m_slots[index];
    added.recent = m_recent.insert(m_recent.end(), index);
    m_byIdentity[added.tensor.identity()] = index;
    m_usage.held += added.bytes;
    while (m_usage.held > m_budget) {
        Slot& oldest = added.bytes > m_budget && added.tensor.known() ? added : m_slots[m_recent.front()];
        if (oldest.offset < 0 && !writeOut(oldest))
            break;
        m_byIdentity.erase(oldest.tensor.identity());
        m_recent.erase(oldest.recent);
        oldest.tensor = oldest.tensor.withoutElements();
        m_usage.held -= oldest.bytes;
    }
    m_usage.mostHeld = std::max(m_usage.mostHeld, m_usage.held);
}

bool ValueVault::writeOut(Slot& slot) {
    if (!m_trouble.empty())
        return false;
    if (m_file < 0)
        m_file = openNamelessFile();
    const char* data = slot.tensor.visit([](const auto& all) { return reinterpret_cast<const char*>(all.data()); });
    if (m_file < 0 || !moveAll(pwrite, m_file, data, slot.bytes, m_usage.inFile)) {
        m_trouble = std::generic_category().message(errno);
        return false;
    }
    slot.offset = m_usage.inFile;
    m_usage.inFile += slot.bytes;
    return true;
}

Tensor ValueVault::readIn(const Slot& slot) const {
    const auto read = [&]<typename T>(std::vector<T> elements) {
        elements.resize(slot.tensor.count());
        return moveAll(pread, m_file, reinterpret_cast<char*>(elements.data()), slot.bytes, slot.offset)
                   ? Tensor::of(slot.tensor.dtype(), slot.tensor.shape(), std::move(elements))
                   : slot.tensor;
    };
    return slot.held == Slot::Held::Float    ? read(std::vector<float>())
           : slot.held == Slot::Held::Double ? read(std::vector<double>())
                                             : read(std::vector<std::int64_t>());
}

} // namespace shardscope
