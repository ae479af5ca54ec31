#include "sim/value_vault.h"

#include <absl/hash/hash.h>
#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <fcntl.h>
#include <system_error>
#include <unistd.h>
#include <utility>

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

/// 0, or the `errno`.
int writeElements(int file, const Tensor& tensor, std::int64_t offset) {
    const auto bytes = tensor.visit([](const auto& all) { return std::as_bytes(std::span(all)); });
    if (moveAll(pwrite, file, bytes.data(), std::ssize(bytes), offset))
        return 0;
    return errno != 0 ? errno : EIO;
}

std::size_t sampledHash(const Tensor& tensor) {
    constexpr std::int64_t kSamples = 16;
    std::size_t hash = absl::HashOf(tensor.count());
    for (std::int64_t i = 0; i < kSamples; ++i)
        hash = absl::HashOf(hash, tensor.at((tensor.count() - 1) * i / (kSamples - 1)));
    return hash;
}

Value withTensor(const Value& like, Tensor tensor) {
    if (like.kind() == Value::Kind::SelectedRows)
        return Value::selectedRows(std::move(tensor), {like.rows().begin(), like.rows().end()}, like.height());
    return tensor;
}

} // namespace

ValueVault::~ValueVault() {
    awaitCopies();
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

Tensor ValueVault::share(const Tensor& made, Rank maker) {
    constexpr std::int64_t kFewestShared = 4096;
    if (!made.known() || made.count() < kFewestShared)
        return made;
    const std::scoped_lock lock(m_mutex);
    if (m_byIdentity.contains(made.identity()) || made.bytes() > m_budget / 2)
        return made;
    std::vector<Offer>& offers = m_offers[sampledHash(made)];
    std::erase_if(offers, [&](const Offer& offer) { return !m_slots[offer.slot].tensor.known(); });
    const Tensor flat = made.reshaped({made.count()});
    for (Offer& offer : offers) {
        if (const Tensor& other = m_slots[offer.slot].tensor;
            std::ranges::count(offer.holders, maker) == 0 && identical(other, flat)) {
            offer.holders.push_back(maker);
            return other.reshaped(made.shape()).withLodOf(made);
        }
    }
    offers.push_back({keep(made), {maker}});
    return made;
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
        const std::int64_t leaving = added.bytes > m_budget && added.tensor.known() ? index : m_recent.front();
        if (!writeOut(leaving))
            break;
        Slot& oldest = m_slots[leaving];
        m_byIdentity.erase(oldest.tensor.identity());
        m_recent.erase(oldest.recent);
        oldest.tensor = oldest.tensor.withoutElements();
        m_usage.held -= oldest.bytes;
        m_leftSince += oldest.bytes;
    }
    writeAhead();
    m_usage.mostHeld = std::max(m_usage.mostHeld, m_usage.held);
}

bool ValueVault::writeOut(std::int64_t index) {
    Slot& slot = m_slots[index];
    if (slot.offset < 0)
        awaitCopies();
    if (slot.offset >= 0 || !m_trouble.empty())
        return slot.offset >= 0;
    if (m_file < 0)
        m_file = openNamelessFile();
    if (const int error = m_file < 0 ? errno : writeElements(m_file, slot.tensor, m_usage.inFile); error != 0) {
        m_trouble = std::generic_category().message(error);
        return false;
    }
    slot.offset = reserveRoom(index).offset;
    return true;
}

/// Once values leave memory, another thread writes those that are next, so that the run seldom waits for the file.
void ValueVault::writeAhead() {
    constexpr Bytes kLeastAhead = 1 << 20;
    const Bytes ahead = m_budget / 8;
    if (ahead < kLeastAhead || m_leftSince < ahead / 2)
        return;
    m_leftSince = 0;
    awaitCopies();
    if (!m_trouble.empty())
        return;
    Bytes passed = 0;
    for (auto next = m_recent.begin(); next != m_recent.end() && passed < ahead; passed += m_slots[*next++].bytes)
        if (m_slots[*next].offset < 0)
            m_copies.push_back(reserveRoom(*next));
    m_copying = std::async(std::launch::async | std::launch::deferred, [this] {
        for (const Copy& copy : m_copies)
            if (const int error = writeElements(m_file, copy.tensor, copy.offset); error != 0)
                return error;
        return 0;
    });
}

void ValueVault::awaitCopies() {
    if (!m_copying.valid())
        return;
    if (const int error = m_copying.get(); error != 0)
        m_trouble = std::generic_category().message(error);
    else
        for (const Copy& copy : m_copies)
            m_slots[copy.slot].offset = copy.offset;
    m_copies.clear();
}

ValueVault::Copy ValueVault::reserveRoom(std::int64_t index) {
    const Slot& slot = m_slots[index];
    return {index, slot.tensor, std::exchange(m_usage.inFile, m_usage.inFile + slot.bytes)};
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
