// Each GPU, its nearest rail, and the path that its memory takes to other hosts.
#include "commands.hpp"
#include "link/link_set.hpp"
#include "memory/gpu/cuda/driver.hpp"
#include "memory/gpu/gpu_mr.hpp"

namespace xfer::info {
namespace {

Finding describe(const GpuDetails& gpu, const std::vector<LocalAddress>& rails, const std::vector<Nic*>& nics,
                 GpuDriver& driver, const Settings& settings) {
  Finding finding{Verdict::kOk, "GPU " + gpu.bus_id, gpu.name};
  if (!settings.gpu_peer_to_peer) {
    finding.text += ": staged through host memory, since FI_HMEM_DISABLE_P2P is set";
    return finding;
  }
  finding.details.emplace_back("on this host: by CUDA IPC, or else staged");
  if (rails.empty() || nics.empty()) {
    finding.verdict = settings.use_tcp ? Verdict::kWarning : Verdict::kOk;
    finding.text += ": no rail, so TCP would stage it through host memory";
    if (settings.use_tcp) finding.remedy = "give this host an RDMA card, best on the GPU's PCIe switch";
    return finding;
  }
  const LocalAddress& nearest =
      *std::ranges::max_element(rails, {}, [&](const auto& rail) { return rail.details.place.nearness_to(gpu.place); });
  const Nic& nic = *std::ranges::max(nics, {}, [&](const Nic* each) { return each->place.nearness_to(gpu.place); });
  const bool is_known = !gpu.place.path.empty() && !nearest.details.place.path.empty();
  finding.text += format(": %s rail %s port %u, ", is_known ? "nearest" : "no known nearest, so first",
                         nearest.device.c_str(), nearest.port);
  const WayToGpus way = way_to_gpus(nic, driver);
  if (way != WayToGpus::kNone) {
    finding.text += way == WayToGpus::kDmabuf ? "with no copy, by dmabuf" : "with no copy, by nvidia-peermem";
    return finding;
  }
  finding.verdict = Verdict::kWarning;
  finding.text += format("staged through host memory, since %s and nvidia-peermem is not loaded",
                         gpu.exports_dmabuf ? "that card takes no dmabuf" : "the GPU exports no dmabuf");
  finding.remedy =
      "use NVIDIA's open kernel module, Linux 5.12 and a card that takes dmabufs; or modprobe nvidia-peermem";
  return finding;
}

}  // namespace

void check_gpus(Report& report, const Settings& settings) {
  report.begin_section("GPUs");
  if (settings.gpu == Settings::Gpu::kNever) return report.add({Verdict::kOk, "CUDA", "left out by FI_XFER_GPU"});
  GpuDriver* driver = nullptr;
  try {
    driver = &cuda::driver();
  } catch (const Error& cause) {
    return report.add({Verdict::kOk, "CUDA", format("no FI_HMEM, since %s", cause.what())});
  }
  try {
    driver->start();
    std::vector<LocalAddress> rails = local_addresses(settings);
    std::erase_if(rails, [](const LocalAddress& local) { return local.device.empty(); });
    Reactor reactor;
    DomainNics nics(settings, reactor);
    for (const GpuDetails& gpu : driver->list()) report.add(describe(gpu, rails, nics.usable(), *driver, settings));
  } catch (const Error& cause) {
    report.add({Verdict::kWarning, "CUDA", cause.what(), "see whether nvidia-smi finds a GPU"});
  }
}

}  // namespace xfer::info
