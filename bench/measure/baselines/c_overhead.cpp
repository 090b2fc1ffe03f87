// Times a 64 B write through the C interface and through C++, in alternating rounds. One thread
// drives both ends, so that the calls' own cost is as large a share as it can be.
#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "railio/railio.h"
#include "railio/railio_c.h"

namespace {

railio_error error;

void must(int32_t code) {
  if (code != RAILIO_OK) throw std::runtime_error(error.message);
}

template <class Write>
double seconds_of(const Write& write) {
  const auto begin = std::chrono::steady_clock::now();
  for (int i = 0; i < 2000; ++i) write();
  return railio::Seconds(std::chrono::steady_clock::now() - begin).count();
}

}  // namespace

int main() try {
  static std::array<std::array<char, 64>, 4> memory;
  const auto engine = railio::IOEngine::create("c++", {.workers = 0}).value();
  const railio::Session session = engine
                                      .session(engine.register_memory(memory[0]).value(),
                                               engine.register_memory(memory[1]).value())
                                      .value();

  const char* const option = "workers=0";
  railio_engine* c_engine = nullptr;
  railio_region* from = nullptr;
  railio_region* to = nullptr;
  railio_session* c_session = nullptr;
  railio_work* work = nullptr;
  must(railio_engine_create("c", &option, 1, &c_engine, &error));
  must(railio_register(c_engine, memory[2].data(), 64, nullptr, &from, &error));
  must(railio_register(c_engine, memory[3].data(), 64, nullptr, &to, &error));
  must(railio_session_create_own(c_engine, &from, &to, 1, &work, &error));
  must(railio_work_session(work, RAILIO_FOREVER, &c_session, &error));
  railio_release(work);

  std::vector<double> ratios;
  for (int round = 0; round < 201; ++round) {
    const double through_c = seconds_of([&] {
      must(railio_write(c_session, 0, 0, 64, nullptr, &work, &error));
      must(railio_work_wait(work, RAILIO_FOREVER, &error));
      railio_release(work);
    });
    ratios.push_back(through_c / seconds_of([&] {
                       if (!session.write(0, 0, 64).value().wait()) std::abort();
                     }));
  }
  std::ranges::sort(ratios);
  std::printf("{\"median\": %f, \"low\": %f, \"high\": %f}\n", ratios[100], ratios[20],
              ratios[180]);
  for (void* handle : std::array<void*, 4>{c_session, from, to, c_engine}) railio_release(handle);
  return 0;
} catch (const std::exception& failure) {
  std::ignore = std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
