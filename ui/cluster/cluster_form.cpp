#include "ui/cluster/cluster_form.h"

#include "base/text.h"
#include "base/units.h"
#include "io/cluster_file.h"
#include "ui/scene/scene.h"
#include "ui/widgets/controls.h"

#include <QComboBox>
#include <QFormLayout>
#include <QKeyEvent>
#include <QLabel>
#include <QLineEdit>

namespace shardscope {
namespace {

/// While nothing is being typed, it leaves Undo and Redo to the document.
class FigureEdit : public QLineEdit {
protected:
    bool event(QEvent* event) override {
        if (event->type() == QEvent::ShortcutOverride && !isModified())
            if (const auto* key = static_cast<QKeyEvent*>(event);
                key->matches(QKeySequence::Undo) || key->matches(QKeySequence::Redo))
                return false;
        return QLineEdit::event(event);
    }
};

QString clusterSectionTitle(const std::string& section) {
    static const std::map<std::string, QString> titles = {{"device", "Device"},
                                                          {"host", "Host software"},
                                                          {"within_host", "Within a host"},
                                                          {"between_hosts", "Between hosts"},
                                                          {"collectives", "Collectives"}};
    return section.empty() ? QString() : titles.at(section);
}

/// What stands between the brackets of a list in the cluster's file.
std::string clusterListText(const Cluster& cluster, const std::string& key) {
    const std::string file = writeCluster(cluster), start = key + ": [";
    for (const std::string_view line : split(file, '\n'))
        if (line.starts_with(start))
            return std::string(line.substr(start.size(), line.size() - start.size() - 1));
    return "";
}

} // namespace

ClusterForm::ClusterForm(QWidget* parent) : QWidget(parent), m_form(new QFormLayout(this)), m_preset(new QComboBox) {
    m_form->setContentsMargins(12, 10, 6, 10);
    m_form->setVerticalSpacing(4);
    m_preset->setAccessibleName("Preset");
    m_preset->setPlaceholderText("Start over from…");
    for (const std::string& name : clusterPresetNames())
        m_preset->addItem(qt(name));
    m_form->addRow("Preset", m_preset);
    connect(m_preset, &QComboBox::textActivated, this,
            [this](const QString& name) { Q_EMIT edited(*clusterPreset(name.toStdString()), "Use Preset " + name); });

    addField(
        "name", "Name", "Cluster name", "What predictions call this cluster",
        [](const Cluster& cluster) { return cluster.name; },
        [](Cluster cluster, const std::string& text) -> Result<Cluster> {
            cluster.name = text;
            return text.empty() ? Result<Cluster>(fail("the cluster needs a name")) : cluster;
        });
    std::string section;
    for (const ClusterParameter& parameter : clusterParameters()) {
        const QString heading = clusterSectionTitle(parameter.section);
        if (std::exchange(section, parameter.section) != parameter.section) {
            QLabel* label = plainLabel(heading, Tone::Heading);
            label->setContentsMargins(0, 8, 0, 0);
            m_form->addRow(label);
        }
        addParameter(parameter, heading);
    }
    QLabel* exceptions = plainLabel("Exceptions", Tone::Heading);
    exceptions->setContentsMargins(0, 8, 0, 0);
    m_form->addRow(exceptions);
    addList("hosts", "Host sizes", "8, 4", "The devices of the first hosts, where they differ");
    addList("links", "Odd links", "{between: [3, 4], bandwidth: 5GB/s}", "Pairs of ranks whose link differs");
}

QLineEdit* ClusterForm::addField(const std::string& key, const QString& label, const QString& name,
                                 const std::string& help, std::function<std::string(const Cluster&)> text,
                                 Changer change) {
    auto* edit = new FigureEdit;
    edit->setObjectName(qt(key));
    edit->setAccessibleName(name);
    edit->setToolTip(plainTooltip(qt(fmt::format("{} ({})", help, key))));
    m_form->addRow(label, edit);
    connect(edit, &QLineEdit::editingFinished, this, [this, edit, name, text, change = std::move(change)] {
        const std::string typed = edit->text().trimmed().toStdString();
        const std::string before = text(m_cluster);
        edit->setText(qt(before));
        if (typed == before)
            return;
        Result<Cluster> changed = change(m_cluster, typed);
        if (!changed)
            return Q_EMIT refused(qt(asSentence(changed.error().message)));
        if (text(*changed) == before)
            return;
        if (clusterPreset(changed->name) && changed->name == m_cluster.name)
            changed->name = "custom " + changed->name;
        Q_EMIT edited(*changed, "Change " + name);
    });
    m_fields.push_back({edit, std::move(text)});
    return edit;
}

void ClusterForm::addParameter(const ClusterParameter& parameter, const QString& heading) {
    const QString label = qt(parameter.label);
    // A count of 0 stands for "as many as there are devices", and shows as an empty field.
    const bool optional = parameter.unit == ClusterParameter::Unit::Count && parameter.least == 0;
    addField(
        parameter.path(), label, heading.isEmpty() ? label : heading + ": " + label, parameter.help,
        [&parameter, optional](const Cluster& cluster) {
            const double value = parameter.get(cluster);
            if (optional && value == 0)
                return std::string();
            return value < parameter.least ? std::string(kUnknownText) : parameter.format(value);
        },
        [&parameter, optional](Cluster cluster, const std::string& text) -> Result<Cluster> {
            const std::optional<double> value = parameter.parse(optional && text.empty() ? "0" : text);
            if (!value)
                return fail("'{}' must be {}, but is '{}'", parameter.label, parameter.wanted(), text);
            parameter.set(cluster, *value);
            return cluster;
        })
        ->setPlaceholderText(optional ? "one per device" : "");
}

void ClusterForm::addList(const std::string& key, const QString& label, const QString& example,
                          const std::string& help) {
    const auto change = [key](Cluster cluster, const std::string& text) -> Result<Cluster> {
        const std::string hosts = key == "hosts" ? text : clusterListText(cluster, "hosts");
        const std::string links = key == "links" ? text : clusterListText(cluster, "links");
        Cluster plain = cluster;
        plain.name = "plain";
        plain.hosts.clear();
        plain.links.clear();
        const Cluster read = SS_TRY(loadCluster(
            fmt::format("{{hosts: [{}], links: [{}], {}", hosts, links, writeInlineCluster(plain).substr(1))));
        cluster.hosts = read.hosts;
        cluster.links = read.links;
        return cluster;
    };
    addField(
        key, label, label, help + ", such as " + example.toStdString(),
        [key](const Cluster& cluster) { return clusterListText(cluster, key); }, change)
        ->setPlaceholderText("none");
}

void ClusterForm::setCluster(const Cluster& cluster) {
    m_cluster = cluster;
    m_preset->setCurrentIndex(m_preset->findText(qt(writeInlineCluster(cluster))));
    for (const Field& field : m_fields) {
        if (const QString text = qt(field.text(cluster)); !field.edit->isModified() && field.edit->text() != text) {
            field.edit->setText(text);
            field.edit->setCursorPosition(0);
        }
    }
}

} // namespace shardscope
