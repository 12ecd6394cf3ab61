import type { Dispatcher } from "undici";

const BATCH_SIZE = 512 << 10;

/**
 * Joins the pieces of an answer that arrive in one turn of the event loop, and so delays none of them.
 *
 * TLS delivers 16 KiB at a time. Passing each of those through fetch's streams would cost more than decrypting it.
 */
export const batchResponseData: Dispatcher.DispatcherComposeInterceptor = (dispatch) => (options, handler) => {
  const pieces: Buffer[] = [];
  let size = 0;
  const flush = (controller: Dispatcher.DispatchController) => {
    if (size > 0) {
      size = 0;
      handler.onResponseData?.(controller, Buffer.concat(pieces.splice(0)));
    }
  };
  return dispatch(options, {
    onRequestStart: handler.onRequestStart?.bind(handler),
    onRequestUpgrade: handler.onRequestUpgrade?.bind(handler),
    onResponseStart: handler.onResponseStart?.bind(handler),
    onResponseData(controller, piece) {
      if (size === 0) {
        setImmediate(flush, controller);
      }
      pieces.push(piece);
      size += piece.length;
      if (size >= BATCH_SIZE) {
        flush(controller);
      }
    },
    onResponseEnd(controller, trailers) {
      flush(controller);
      handler.onResponseEnd?.(controller, trailers);
    },
    onResponseError(controller, error) {
      flush(controller);
      handler.onResponseError?.(controller, error);
    },
  });
};
