// The browser's half of the resumable upload. probeboard.core.packs defines the pack.

import { request } from "../shared/api.js";

const PACK_BYTES = 16 << 20;
const MAX_PIECES = 5000;
const CRC_TABLE = Int32Array.from({ length: 256 }, (_, byte) => {
  for (let bit = 0; bit < 8; bit++) byte = byte & 1 ? 0xedb88320 ^ (byte >>> 1) : byte >>> 1;
  return byte;
});

/**
 * One archive, or a folder's files, each with its path. Sending it again skips what the server
 * already has.
 */
export class Upload {
  #stop = new AbortController();
  #listed = [];
  #id;

  constructor({ files, ...header }) {
    this.header = header;
    this.entries = files.toSorted((a, b) => (a.path < b.path ? -1 : 1));
  }

  get isCancelled() {
    return this.#stop.signal.aborted;
  }

  /** Resolves to the queued run. */
  async send(onProgress) {
    const { signal } = this.#stop;
    const files = this.entries.map(({ file }) => file);
    for (const { file, path } of this.entries.slice(this.#listed.length))
      this.#listed.push({ path, size: file.size, stamp: await stamp(file, signal) });
    const json = { ...this.header, files: this.#listed };
    const { id, missing } = await request("POST", "/uploads", { json });
    this.#id = id;
    if (signal.aborted) await this.cancel(); // only now is there something to cancel
    const total = files.reduce((sum, file) => sum + file.size, 0);
    let sent = missing.reduce((sum, gap) => sum - (files[gap.file].size - gap.offset), total);
    for (const pieces of planPacks(files, missing)) {
      onProgress(sent, total);
      await sendPack(id, files, pieces, signal);
      sent += pieces.reduce((sum, [, , size]) => sum + size, 0);
    }
    onProgress(total, total);
    return request("POST", `/uploads/${id}/commit`, { signal });
  }

  /** The server drops what has arrived, and frees its share of the quota. */
  async cancel() {
    this.#stop.abort();
    if (this.#id) await request("DELETE", `/uploads/${this.#id}`);
  }
}

/** Different files can agree in name, size and time, so every byte is read. */
async function stamp(file, signal) {
  let crc = 0;
  for (let at = 0; at < file.size; at += PACK_BYTES) {
    signal.throwIfAborted();
    crc = crc32(new Uint8Array(await file.slice(at, at + PACK_BYTES).arrayBuffer()), crc);
  }
  return `crc32:${hex(crc)}`;
}

function* planPacks(files, gaps) {
  let pieces = [];
  let room = PACK_BYTES;
  for (let { file, offset } of gaps) {
    do {
      const size = Math.min(files[file].size - offset, room);
      pieces.push([file, offset, size]);
      offset += size;
      room -= size;
      if (!room || pieces.length === MAX_PIECES) {
        yield pieces;
        [pieces, room] = [[], PACK_BYTES];
      }
    } while (offset < files[file].size);
  }
  if (pieces.length) yield pieces;
}

async function sendPack(upload, files, pieces, signal) {
  const table = JSON.stringify(pieces);
  const length = new DataView(new ArrayBuffer(4));
  length.setUint32(0, table.length, true);
  const data = pieces.map(([file, offset, size]) => files[file].slice(offset, offset + size));
  const body = new Uint8Array(await new Blob([length, table, ...data]).arrayBuffer());
  const headers = { "X-Pack-CRC32": hex(crc32(body)) };
  await request("PUT", `/uploads/${upload}/packs`, { body, headers, signal });
}

function crc32(bytes, start = 0) {
  let crc = ~start;
  for (let at = 0; at < bytes.length; at++) crc = CRC_TABLE[(crc ^ bytes[at]) & 0xff] ^ (crc >>> 8);
  return ~crc >>> 0;
}

const hex = (crc) => crc.toString(16).padStart(8, "0");
