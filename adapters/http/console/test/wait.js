// Waiting on conditions.

import assert from "node:assert/strict";
import { setTimeout } from "node:timers/promises";

export const TEST_TIMEOUT = Number(process.env.TEST_TIMEOUT ?? 20_000);

/** Calls `probe` until it no longer throws. */
export async function eventually(probe) {
  for (const deadline = Date.now() + TEST_TIMEOUT; ; await setTimeout(50)) {
    try {
      return await probe();
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

export const eventuallyEqual = (probe, expected) => eventually(async () => assert.deepEqual(await probe(), expected));
