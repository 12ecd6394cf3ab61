import { posix } from "node:path";

/** The files that deepagents passes to a model whole, and not as lines of text. */
const EXTENSIONS_BY_TYPE = {
  "application/pdf": [".pdf"],
  "application/vnd.ms-powerpoint": [".ppt"],
  "application/vnd.openxmlformats-officedocument.presentationml.presentation": [".pptx"],
  "audio/aac": [".aac"],
  "audio/aiff": [".aiff"],
  "audio/flac": [".flac"],
  "audio/mpeg": [".mp3"],
  "audio/ogg": [".ogg"],
  "audio/wav": [".wav"],
  "image/gif": [".gif"],
  "image/heic": [".heic"],
  "image/heif": [".heif"],
  "image/jpeg": [".jpg", ".jpeg"],
  "image/png": [".png"],
  "image/webp": [".webp"],
  "video/3gpp": [".3gpp"],
  "video/mp4": [".mp4"],
  "video/mpeg": [".mpeg", ".mpg"],
  "video/quicktime": [".mov"],
  "video/webm": [".webm"],
  "video/x-flv": [".flv"],
  "video/x-ms-wmv": [".wmv"],
  "video/x-msvideo": [".avi"],
};

/** Returns the type of a media file, or nothing for any other file. */
export function mediaType(path: string): string | undefined {
  const extension = posix.extname(path).toLowerCase();
  return Object.entries(EXTENSIONS_BY_TYPE).find(([, extensions]) => extensions.includes(extension))?.[0];
}
