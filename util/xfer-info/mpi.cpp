// The command line that puts the MPI on the PATH on xfer.
#include <array>
#include <cstdio>

#include "base/settings.hpp"
#include "commands.hpp"
#include "library.hpp"
#include "ping.hpp"
#include "programs.hpp"

namespace xfer::info {
namespace {

namespace fs = std::filesystem;

using Version = std::array<unsigned, 3>;
// One without a value is passed on from the environment, and not shown.
using Variables = std::vector<std::pair<std::string, std::string>>;

// The first that follows `lead`.
std::optional<Version> version_after(const std::string& text, std::string_view lead) {
  const size_t start = text.find(lead);
  const size_t digit = start == std::string::npos ? start : text.find_first_of("0123456789", start);
  Version version{};
  if (digit == std::string::npos ||
      std::sscanf(&text[digit], "%4u.%4u.%4u", version.data(), &version[1], &version[2]) < 2)
    return std::nullopt;
  return version;
}

Finding found(const char* name, const Version& version, const fs::path& launcher) {
  return {Verdict::kOk, name, format("%u.%u.%u, ", version[0], version[1], version[2]) + launcher.string()};
}

std::string advise_open_mpi(Report& report, const fs::path& launcher, const Version& version,
                            const Variables& variables) {
  report.add(found("Open MPI", version, launcher));
  const std::string components = output_of(launcher.parent_path() / "ompi_info", "--parsable");
  const auto lacks = [&](const char* component) {
    return components.find("mca:") != std::string::npos && components.find(component) == std::string::npos;
  };
  if (lacks("mca:mtl:ofi:"))
    report.add({Verdict::kProblem, "mtl/ofi", "this Open MPI was built without libfabric",
                "use one that was configured --with-ofi"});
  if (version <= Version{4, 1, 8} || (version[0] == 5 && version <= Version{5, 0, 10})) {
    report.add({Verdict::kWarning, "MPI_Bsend_init",
                "this release sends stale data at later starts of a persistent buffered send, over any provider",
                "use MPI_Send_init or MPI_Bsend, or Open MPI 5.0.11 or later"});
  }
  if (version[0] < 5) {
    report.add({Verdict::kWarning, "pml/cm",
                "in Open MPI 4, over any provider, MPI_Ssend into MPI_Mrecv hangs, cancelling a send crashes, and "
                "MPI_Comm_join hangs",
                "use Open MPI 5, or put --mca pml ob1 --mca btl_ofi_mode 2 in place of the pml and mtl options"});
    report.add({Verdict::kWarning, "windows",
                std::string("in Open MPI 4, over any provider, some accumulates abort") +
                    (version <= Version{4, 1, 4} ? ", and dynamic windows hang between hosts" : ""),
                "use Open MPI 5, or put --mca osc sm,pt2pt in place of the osc options. That deadlocks with pml ob1"});
  }
  std::string options;
  for (const auto& [name, value] : variables)
    options += " -x " + shell_word(value.empty() ? name : format("%s=", name.c_str()) + value);
  options += " --mca opal_common_ofi_provider_include xfer --mca pml cm --mca mtl ofi";
  return lacks("mca:btl:ofi:") ? options : options + " --mca btl self,ofi --mca osc rdma,sm --mca osc_rdma_btls ofi";
}

// For Hydra, which passes the whole environment on by itself.
std::string genv_options(const Variables& variables) {
  std::string options;
  for (const auto& [name, value] : variables) {
    if (!value.empty()) options += " -genv " + shell_word(name) + " " + shell_word(value);
  }
  return options;
}

// Intel's own script sets FI_PROVIDER_PATH, so only the command line is sure to have the last word.
std::string advise_intel_mpi(Report& report, const fs::path& launcher, const Version& version, Variables variables) {
  report.add(found("Intel MPI", version, launcher));
  // With a provider's atomics, it overwrites its own vectors in a long accumulate.
  variables.insert(variables.end(), {{"I_MPI_FABRICS", "ofi"}, {"MPIR_CVAR_CH4_OFI_ENABLE_ATOMICS", "0"}});
  return genv_options(variables);
}

std::string advise_mpich(Report& report, const fs::path& launcher, const Version& version, Variables variables) {
  report.add(found("MPICH", version, launcher));
  const std::string device = output_of(launcher.parent_path() / "mpichversion", "--device");
  if (device.find("Device") != std::string::npos && device.find("ofi") == std::string::npos)
    report.add({Verdict::kProblem, "ch4:ofi", "this MPICH was built without libfabric",
                "use one that was configured --with-device=ch4:ofi"});
  variables.insert(variables.end(), {{"MPIR_CVAR_CH4_NETMOD", "ofi"}, {"MPIR_CVAR_NOLOCAL", "1"}});
  return genv_options(variables);
}

// Without RDMA, only TCP leads to other hosts.
void advise_links(Report& report, Variables& variables) {
  try {
    if (read_settings().use_tcp || !rdma_addresses().empty()) return;
  } catch (const Error& cause) {
    return report.add(finding_of(Verdict::kProblem, "settings", cause));
  }
  if (std::ranges::count(variables, "FI_XFER_LINKS", &Variables::value_type::first) != 0) {
    return report.add({Verdict::kOk, "TCP", "left out by FI_XFER_LINKS, so this job has to stay on this host"});
  }
  variables.emplace_back("FI_XFER_LINKS", "all");
  report.add({Verdict::kOk,
              "TCP",
              "this host has no RDMA, so the line has FI_XFER_LINKS=all. A job on one host can do without",
              "",
              {"export FI_XFER_AUTH_KEY first, or whoever reaches a rank's port may join"}});
}

}  // namespace

int advise_mpi(Report& report, const std::vector<std::string>& job) {
  put_own_plugin_on_path();
  const std::optional<std::string> plugin = load_plugin(report, Filter::kIgnored);
  // The path is always given, since the MPI may have a libfabric of its own.
  Variables variables{{"FI_PROVIDER", "xfer"}, {"FI_PROVIDER_PATH", fs::path(plugin.value_or("")).parent_path()}};
  for (const SettingText& setting : describe_settings()) {
    if (!setting.given.empty()) variables.emplace_back(setting.variable, setting.is_secret ? "" : setting.given);
  }

  report.begin_section("MPI");
  advise_links(report, variables);
  std::optional<fs::path> launcher = find_on_path("mpirun");
  if (!launcher) launcher = find_on_path("mpiexec");
  const std::string answer = launcher ? output_of(*launcher, "--version") : "";
  std::string command;
  if (!launcher) {
    report.add({Verdict::kProblem, "launcher", "there is no mpirun or mpiexec on the PATH",
                "install an MPI, or load its module"});
  } else if (const auto open_mpi = version_after(answer, "(Open")) {
    command = shell_word(*launcher) + advise_open_mpi(report, *launcher, *open_mpi, variables);
  } else if (const auto mpich = version_after(answer, "HYDRA")) {
    command = shell_word(*launcher) + advise_mpich(report, *launcher, *mpich, variables);
  } else if (const auto intel = version_after(answer, "Intel(R) MPI")) {
    command = shell_word(*launcher) + advise_intel_mpi(report, *launcher, *intel, variables);
  } else {
    report.add({Verdict::kProblem, "launcher",
                launcher->string() + " is not Open MPI's, MPICH's or Intel MPI's: it says " + xfer::quoted(answer),
                "have that MPI use libfabric, and give every rank FI_PROVIDER=xfer and FI_PROVIDER_PATH"});
  }
  if (report.failed())
    return report.finish("summary", "No command line can be given until each problem above is mended.");
  for (const std::string& word : job) command += " " + shell_word(word);
  return report.finish("command", command);
}

}  // namespace xfer::info
