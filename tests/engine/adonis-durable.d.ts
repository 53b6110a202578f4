// What the code from `kubectl durable connect` uses of the AdonisJS engine. That package is not
// among those that the tests install, so this states the shapes that its source has.
declare module '@adonis-agora/durable' {
  type Context = { app: { container: { make(service: unknown): Promise<unknown> } } };
  type Transport = (context: Context) => Promise<unknown>;
  interface PubSub {
    publish(channel: string, message: string): unknown;
    subscribe(channel: string, handler: (message: string) => void): unknown;
  }

  export class RedisControlPlane {
    constructor(options: { connection: PubSub; prefix?: string });
    close(): Promise<void>;
  }
  export const transports: {
    bullmq(options: { connection: unknown; prefix?: string }): Transport;
    queue(options: { connection?: string; prefix?: string }): Transport;
  };
  export function defineConfig(config: {
    transport: string;
    transports: Record<string, Transport>;
    controlPlane: (context: Context) => Promise<RedisControlPlane>;
  }): unknown;
}
