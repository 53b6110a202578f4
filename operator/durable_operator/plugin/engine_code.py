"""The TypeScript that connects each engine to a broker, by the file that it belongs in."""

from collections.abc import Collection
from enum import StrEnum

from durable_operator.plugin.errors import Refusal

# The variable for each key that an engine's Secret may have.
VARIABLES = {
    "host": "DURABLE_REDIS_HOST",
    "port": "DURABLE_REDIS_PORT",
    "sentinels": "DURABLE_REDIS_SENTINELS",
    "masterName": "DURABLE_REDIS_MASTER_NAME",
    "username": "DURABLE_REDIS_USERNAME",
    "password": "DURABLE_REDIS_PASSWORD",
    "db": "DURABLE_REDIS_DB",
    "ca.crt": "DURABLE_REDIS_CA",
    "tls.crt": "DURABLE_REDIS_CERT",
    "tls.key": "DURABLE_REDIS_KEY",
    "prefix": "DURABLE_PREFIX",
    "keyPrefix": "DURABLE_KEY_PREFIX",
    "controlPrefix": "DURABLE_CONTROL_PREFIX",
}
_TLS_OPTIONS = {"ca.crt": "ca", "tls.crt": "cert", "tls.key": "key"}


class Engine(StrEnum):
    nestjs = "nestjs"
    adonisjs = "adonisjs"


# It wraps methods by their names, since each engine and release has its own set of them.
_WITH_RETRIES_IMPORT = "import { AsyncLocalStorage } from 'node:async_hooks';\n"
_WITH_RETRIES = """\
// The engine fails a run for good on any error from a dispatch. So while Redis is full, is not the
// primary, lacks this login or holds this namespace for its quota, the transport waits and tries
// again. Redis has then queued nothing.
const REFUSED = [
  /\\b(OOM|MISCONF|EXECABORT|NOPERM|WRONGPASS|NOAUTH) /,
  /\\b(READONLY|LOADING|BUSY|MASTERDOWN|NOREPLICAS|CLUSTERDOWN) /,
  /ACL failure in script|The user executing the script can't/,
];
// The engine handles one result at a time: it saves it, and then dispatches the run's next step. If
// that has to wait, this lets the next result in. Otherwise results would fill Redis meanwhile.
const endOfResult = new AsyncLocalStorage<() => void>();

export function withRetries<Transport>(transport: Transport): Transport {
  const target = transport as Record<string, any>;
  const onResult = target.onResult?.bind(target);
  target.onResult &&= (handler: (...args: unknown[]) => unknown, ...options: unknown[]) => {
    const handle = (...args: unknown[]) =>
      new Promise((end, fail) => {
        endOfResult.run(() => end(undefined), async () => handler(...args)).then(end, fail);
      });
    return onResult(handle, ...options);
  };
  const names = new Set<string>();
  for (let type = target; type; type = Object.getPrototypeOf(type)) {
    for (const name of Object.getOwnPropertyNames(type)) names.add(name);
  }
  for (const name of names) {
    if (!/^(dispatch|readWorker|listWorker)/.test(name)) continue;
    if (typeof target[name] !== 'function') continue;
    const call = target[name].bind(target);
    const attempt = (args: unknown[], count: number): unknown => {
      const result = call(...args);
      if (!(result instanceof Promise)) return result;
      return result.catch(async (error) => {
        if (!REFUSED.some((each) => each.test(String(error)))) throw error;
        if (name.startsWith('dispatch')) endOfResult.getStore()?.();
        if (count % 60 === 0) console.warn(`${name} is waiting for Redis: ${error}`);
        await new Promise((resolve) => setTimeout(resolve, Math.min(100 * 2 ** count, 1000)));
        return attempt(args, count + 1);
      });
    };
    target[name] = (...args: unknown[]) => attempt(args, 0);
  }
  return transport;
}
"""

_NESTJS = """\
{imports}import {{ BullMQTransport }} from '@dudousxd/nestjs-durable-transport-bullmq';

{connection}
{with_retries}
// For DurableModule.forRoot({{ store, transport }}).
// The prefix has the namespace in it, so set no namespace here or on the module.
const prefix = process.env.DURABLE_PREFIX!;
export const transport = withRetries(new BullMQTransport({{ connection, prefix }}));
"""

_ADONIS_REDIS = """\
import {{ defineConfig }} from '@adonisjs/redis';
import type {{ InferConnections }} from '@adonisjs/redis/types';
import {{ connection }} from '#start/durable_connection';

// If the app has this file, add only the connection.
const redisConfig = defineConfig({{
  connection: 'durable',
  connections: {{ durable: {options} }},
}});
export default redisConfig;

declare module '@adonisjs/redis/types' {{
  export interface RedisConnections extends InferConnections<typeof redisConfig> {{}}
}}
"""

_ADONIS_QUEUE = """\
import { defineConfig, drivers } from '@adonisjs/queue';

// If the app has this file, add only the adapter.
export default defineConfig({
  default: 'durable',
  adapters: { durable: drivers.redis({ connectionName: 'durable' }) },
});
"""

_ADONIS_DURABLE = """\
import {{ defineConfig, RedisControlPlane, transports }} from '@adonis-agora/durable';
import type {{ RedisService }} from '@adonisjs/redis/types';
{imports}
// Add your store. The prefix has the namespace in it, so set no namespace.
export default defineConfig({{
  transport: '{name}',
  transports: {{
    {name}: async (context) => {{
      const open = transports.{name}({{ {connection}, prefix: process.env.DURABLE_PREFIX! }});
      return withRetries(await open(context));
    }},
  }},
  controlPlane: async ({{ app }}) => {{
    const redis = (await app.container.make('redis')) as RedisService;
    const prefix = process.env.{control_prefix}!;
    return new RedisControlPlane({{ connection: redis.connection('durable'), prefix }});
  }},
}});
"""

_SENTINELS = """\
sentinels: process.env.DURABLE_REDIS_SENTINELS!.split(',').map((address) => {
    const { hostname, port } = new URL(`redis://${address}`);
    return { host: hostname.replace(/^\\[|\\]$/g, ''), port: Number(port) };
  })"""


def engine_files(
    engine: Engine | None,
    transport: str,
    keys: Collection[str],
    tls: bool,
    sentinels_need_login: bool,
) -> dict[str, str]:
    """`keys` are those of the engine's Secret. With no engine, it is the transport's usual one."""
    connection = _connection(keys, tls, sentinels_need_login)
    is_bullmq = transport == "bullmq"
    if engine is Engine.nestjs and not is_bullmq:
        raise Refusal(f"NestJS cannot use the transport {transport}: give it a broker on bullmq.")
    if engine is not Engine.adonisjs and is_bullmq:
        return {
            "src/durable-transport.ts": _NESTJS.format(
                imports=_WITH_RETRIES_IMPORT, connection=connection, with_retries=_WITH_RETRIES
            )
        }

    key_prefix = f"{{ ...connection, keyPrefix: {_read('keyPrefix')} }}"
    files = {
        "start/durable_connection.ts": f"{_WITH_RETRIES_IMPORT}\n{connection}\n{_WITH_RETRIES}",
        "config/redis.ts": _ADONIS_REDIS.format(
            options=key_prefix if "keyPrefix" in keys else "connection"
        ),
    }
    if is_bullmq:
        files["config/durable.ts"] = _ADONIS_DURABLE.format(
            imports="import { connection, withRetries } from '#start/durable_connection';\n",
            name="bullmq",
            connection="connection",
            control_prefix=VARIABLES["prefix"],
        )
    else:
        files["config/queue.ts"] = _ADONIS_QUEUE
        files["config/durable.ts"] = _ADONIS_DURABLE.format(
            imports="import { withRetries } from '#start/durable_connection';\n",
            name="queue",
            connection="connection: 'durable'",
            control_prefix=VARIABLES["controlPrefix"],
        )
    return files


def _read(key: str) -> str:
    return f"process.env.{VARIABLES[key]}!"


def _connection(keys: Collection[str], tls: bool, sentinels_need_login: bool) -> str:
    """ioredis's options, as both engines take them."""
    options = [f"host: {_read('host')}", f"port: Number({_read('port')})"]
    pem = [f"{name}: {_read(key)}" for key, name in _TLS_OPTIONS.items() if key in keys]
    trust = f"{{ {', '.join(pem)} }}" if pem else "{}" if tls else None
    if "sentinels" in keys:
        options = [_SENTINELS, f"name: {_read('masterName')}"]
        options += ["enableTLSForSentinelMode: true", f"sentinelTLS: {trust}"] if trust else []
    if sentinels_need_login:
        options += [f"sentinel{key.title()}: {_read(key)}" for key in ("username", "password")]
    options += [f"{key}: {_read(key)}" for key in ("username", "password")]
    options += [f"db: Number({_read('db')})"]
    options += [f"tls: {trust}"] if trust else []
    options += ["maxRetriesPerRequest: null"]  # or an outage of ten seconds fails runs
    lines = "".join(f"  {option},\n" for option in options)
    return f"export const connection = {{\n{lines}}};\n"
