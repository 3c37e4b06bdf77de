// The browser's half of the resumable upload. probeboard.core.packs defines the pack.

import { request } from "../shared/api.js";

const PACK_BYTES = 16 << 20;
const MAX_PIECES = 5000;
const CRC_TABLE = Int32Array.from({ length: 256 }, (_, byte) => {
  for (let bit = 0; bit < 8; bit++) byte = byte & 1 ? 0xedb88320 ^ (byte >>> 1) : byte >>> 1;
  return byte;
});

/**
 * Sends a folder's files, or one archive, and resolves to the queued run. Each file comes with its
 * path. Sending the same files again skips what the server already has.
 */
export async function upload({ label, files: entries, project }, onProgress, signal) {
  const sorted = entries.toSorted((a, b) => (a.path < b.path ? -1 : 1));
  const files = sorted.map(({ file }) => file);
  const listed = [];
  for (const { file, path } of sorted)
    listed.push({ path, size: file.size, stamp: await stamp(file) });
  const { id, missing } = await request("POST", "/uploads", {
    json: { label, project, files: listed },
    signal,
  });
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

/** Unpacked dumps can agree in every name, size and time, so the records are read. */
async function stamp(file) {
  if (!file.name.endsWith(".json")) return String(file.lastModified);
  let crc = 0;
  for (let at = 0; at < file.size; at += PACK_BYTES) {
    crc = crc32(new Uint8Array(await file.slice(at, at + PACK_BYTES).arrayBuffer()), crc);
  }
  return hex(crc);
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
