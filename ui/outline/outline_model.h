#pragma once

#include "graph/captions.h"
#include "ui/scene/theme.h"

#include <QAbstractItemModel>

namespace shardscope {

/// A program's nesting as a tree or, while there is a search, a flat list of the ops and tensors that match.
class OutlineModel : public QAbstractItemModel {
public:
    /// `DetailRole` is dim text at the row's end, and `HueRole` the colour of its dot.
    enum Role { DetailRole = Qt::UserRole, HueRole };

    /// A node, or else a variable.
    struct Entry {
        graph::NodeId node = -1;
        VarId variable = kNoVar;
    };

    /// `nesting` may be null.
    void setProgram(graph::Subject subject, graph::NestingPtr nesting);
    /// Every word must occur, in any letter case: in a group's title, an op's type or its variables' names, or a
    /// tensor's name.
    void setSearch(const QString& text);
    void setTheme(const Theme& theme) { m_theme = &theme; }

    const graph::NestingPtr& nesting() const { return m_nesting; }
    bool searching() const { return !m_words.empty(); }
    Entry entryAt(const QModelIndex& index) const;
    /// Invalid if a search leaves it out.
    QModelIndex indexOf(const Entry& entry) const;

    QModelIndex index(int row, int column, const QModelIndex& parent = {}) const override;
    QModelIndex parent(const QModelIndex& index) const override;
    int rowCount(const QModelIndex& parent = {}) const override;
    int columnCount(const QModelIndex& = {}) const override { return 1; }
    QVariant data(const QModelIndex& index, int role) const override;

private:
    void findMatches();

    graph::Subject m_subject;
    graph::NestingPtr m_nesting;
    std::vector<std::string> m_words;
    std::vector<Entry> m_matches;
    const Theme* m_theme = &Theme::light();
};

} // namespace shardscope
