#include "library.hpp"

#include <dlfcn.h>
#include <link.h>
#include <rdma/fi_ext.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <mutex>
#include <span>
#include <sstream>
#include <utility>

#include "base/log.hpp"
#include "base/parse.hpp"
#include "base/settings.hpp"
#include "programs.hpp"

namespace xfer::info {
namespace {

namespace fs = std::filesystem;

constexpr const char* kPluginFile = "libxfer-fi.so";

std::mutex warning_mutex;
std::string last_warning;

void keep_warning(const fi_provider* source, fi_log_level level, fi_log_subsys /*subsystem*/, const char* /*function*/,
                  int /*line*/, const char* message) {
  if (std::getenv("FI_LOG_LEVEL") != nullptr) std::fprintf(stderr, "libfabric:%s: %s", source->name, message);
  if (level != FI_LOG_WARN || std::string_view(source->name) != provider.name) return;
  const std::string_view text = trimmed(message);
  const std::lock_guard lock(warning_mutex);
  last_warning = text.substr(text.starts_with('[') ? text.find("] ") + 2 : 0);  // without the host's name
}

int wants(const fi_provider* /*source*/, fi_log_level level, fi_log_subsys /*subsystem*/, uint64_t /*flags*/) {
  const char* asked = std::getenv("FI_LOG_LEVEL");
  return level == FI_LOG_WARN || (asked != nullptr && !equal_ignoring_case(asked, "warn")) ? 1 : 0;
}

void capture_warnings() {
  static fi_ops_log ops = {sizeof ops, wants, [](auto...) { return 0; }, keep_warning};
  static fid_logging logging = {{}, &ops};
  fi_import_log(FI_VERSION(1, 13), 0, &logging);
}

// Any other filter is reported, and then lifted so that the rest can be checked.
Finding check_filter() {
  const char* given = std::getenv("FI_PROVIDER");
  const std::string filter = given != nullptr ? given : "";
  setenv("FI_PROVIDER", provider.name, 1);
  const bool negated = filter.starts_with('^');
  const std::vector<std::string> names = split_list(filter.substr(negated ? 1 : 0));
  const bool listed =
      std::any_of(names.begin(), names.end(), [](auto& name) { return equal_ignoring_case(name, provider.name); });
  const char* remedy = "export FI_PROVIDER=xfer";
  if (!names.empty() && listed == negated)
    return {Verdict::kProblem, "FI_PROVIDER", xfer::quoted(filter) + " leaves out xfer", remedy};
  if (listed && names.size() == 1) return {Verdict::kOk, "FI_PROVIDER", filter};
  return {Verdict::kWarning, "FI_PROVIDER",
          (names.empty() ? "unset" : filter) + ", so a program may get another provider", remedy};
}

// The object of this process whose file has that at the start of its name.
std::optional<std::string> loaded_path(std::string_view file) {
  struct Search {
    std::string_view file;
    std::optional<std::string> found;
  } search{file, {}};
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t /*size*/, void* data) {
        auto& [wanted, found] = *static_cast<Search*>(data);
        if (!found && fs::path(object->dlpi_name).filename().string().starts_with(wanted))
          found = fs::absolute(object->dlpi_name);
        return 0;
      },
      &search);
  return search.found;
}

// Only the help text of FI_PROVIDER_PATH tells it.
std::string own_plugin_directory() {
  constexpr std::string_view kLead = "(default: ";
  fi_param* parameters = nullptr;
  int count = 0;
  std::string directory;
  if (fi_getparams(&parameters, &count) != 0) return directory;
  for (const fi_param& parameter : std::span(parameters, count)) {
    const std::string_view help = parameter.help_string;
    const size_t lead = help.rfind(kLead);
    if (std::string_view(parameter.name) != "FI_PROVIDER_PATH" || lead == std::string_view::npos) continue;
    directory = help.substr(lead + kLead.size(), help.find(')', lead) - lead - kLead.size());
  }
  fi_freeparams(parameters);
  return directory;
}

// Where this program's own installation or build has the plugin.
std::optional<fs::path> directory_beside_us() {
  std::error_code ignored;
  const fs::path bin = fs::read_symlink("/proc/self/exe", ignored).parent_path();
  for (const fs::path& directory : {bin, bin / fs::path(PLUGIN_DIRECTORY).lexically_relative(PROGRAM_DIRECTORY)}) {
    if (fs::exists(directory / kPluginFile, ignored)) return directory.lexically_normal();
  }
  return std::nullopt;
}

// `path` is a value of FI_PROVIDER_PATH.
std::optional<fs::path> plugin_in(const std::string& path) {
  std::istringstream directories(path);
  for (std::string directory; std::getline(directories, directory, ':');) {
    const fs::path file = fs::path(directory.substr(directory.starts_with('@') ? 1 : 0)) / kPluginFile;
    if (std::error_code ignored; fs::exists(file, ignored)) return file;
  }
  return std::nullopt;
}

Finding why_not_loaded() {
  const char* given = std::getenv("FI_PROVIDER_PATH");
  const std::string path = given != nullptr && *given != '\0' ? given : own_plugin_directory();
  if (const std::optional<fs::path> file = plugin_in(path)) {
    // libfabric shows this error only at its debug level.
    const char* cause =
        dlopen(file->c_str(), RTLD_NOW) == nullptr ? dlerror() : "it loads, but libfabric passes it over";
    return {Verdict::kProblem, "plugin", file->string() + " is not loaded: " + cause,
            "install what it lacks, or build xfer again on this system"};
  }
  const std::optional<fs::path> ours = directory_beside_us();
  return {Verdict::kProblem, "plugin",
          std::string(kPluginFile) + " is not in " +
              (path == (given != nullptr ? given : "") ? "FI_PROVIDER_PATH, " : "libfabric's plugin directory, ") +
              path,
          ours ? "export FI_PROVIDER_PATH=" + shell_word(*ours)
               : "install xfer, and put its lib/libfabric in FI_PROVIDER_PATH"};
}

std::optional<uint32_t> plugin_version() {
  fi_info* providers = nullptr;
  if (fi_getinfo(FI_VERSION(1, 13), nullptr, nullptr, FI_PROV_ATTR_ONLY, nullptr, &providers) != 0) return std::nullopt;
  std::optional<uint32_t> version;
  for (const fi_info* each = providers; each != nullptr; each = each->next) {
    if (std::string_view(each->fabric_attr->prov_name) == provider.name) version = each->fabric_attr->prov_version;
  }
  fi_freeinfo(providers);
  return version;
}

std::string version_text(uint32_t version) { return format("%u.%u", FI_MAJOR(version), FI_MINOR(version)); }

}  // namespace

std::optional<std::string> load_plugin(Report& report, Filter filter) {
  const Finding about_filter = check_filter();
  const std::optional<uint32_t> version = plugin_version();
  std::optional<std::string> plugin = version ? loaded_path(kPluginFile) : std::nullopt;
  capture_warnings();
  define_settings();  // for this program's own copy of the table

  report.begin_section("Library");
  report.add({Verdict::kOk, "libfabric",
              version_text(fi_version()) + ", " + loaded_path("libfabric.so").value_or("linked in")});
  report.add(plugin ? Finding{Verdict::kOk, "plugin", "xfer " + version_text(*version) + ", " + *plugin}
                    : why_not_loaded());
  if (filter == Filter::kChecked) report.add(about_filter);
  return plugin;
}

void put_own_plugin_on_path() {
  const char* given = std::getenv("FI_PROVIDER_PATH");
  const std::optional<fs::path> ours = directory_beside_us();
  if (given != nullptr && ours && !plugin_in(given)) setenv("FI_PROVIDER_PATH", ours->c_str(), 1);
}

std::string take_warning() {
  const std::lock_guard lock(warning_mutex);
  return std::exchange(last_warning, {});
}

}  // namespace xfer::info
