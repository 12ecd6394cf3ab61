import { createHash } from "node:crypto";

import { applyDiff, type ApplyPatchOperation, type Editor } from "@openai/agents-core";

import type { Sandbox } from "../sandbox.js";
import { failure, quote } from "../shared/errors.js";

/** A patch holds the file in memory. */
const MAX_SIZE = 16 << 20;

type Operation<Type> = Extract<ApplyPatchOperation, { type: Type }>;

/** Applies a model's patches with conditional writes, so that a patch never overwrites what the model has not seen. */
export class SluiceEditor implements Editor {
  readonly #sandbox: Sandbox;
  readonly #resolve: (path: string) => string;

  constructor(sandbox: Sandbox, resolve: (path: string) => string) {
    this.#sandbox = sandbox;
    this.#resolve = resolve;
  }

  async createFile({ path, diff }: Operation<"create_file">): Promise<void> {
    await this.#sandbox.write(this.#resolve(path), applyDiff("", diff, "create"), { create: true });
  }

  async updateFile({ path, diff, moveTo }: Operation<"update_file">): Promise<void> {
    const from = this.#resolve(path);
    const to = moveTo ? this.#resolve(moveTo) : from;
    const { mode, uid, gid } = await this.#sandbox.stat(from);
    const before = await this.#sandbox.readText(from, { length: MAX_SIZE + 1 });
    if (Buffer.byteLength(before) > MAX_SIZE) {
      throw failure("limit_exceeded", `${quote(path)} is larger than a patch's limit of ${MAX_SIZE} bytes`);
    }
    const ifMatch = createHash("sha256").update(before).digest("hex");
    const condition = to === from ? { ifMatch } : { create: true };
    await this.#sandbox.write(to, applyDiff(before, diff), { mode, owner: { uid, gid }, ...condition });
    if (to !== from) {
      await this.#sandbox.remove(from, { ifMatch });
    }
  }

  async deleteFile({ path }: Operation<"delete_file">): Promise<void> {
    await this.#sandbox.remove(this.#resolve(path));
  }
}
